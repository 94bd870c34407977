from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("billing", "0003_seals"),
    ]

    operations = [
        migrations.CreateModel(
            name="MarginTotal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("period", models.IntegerField(db_index=True)),
                ("through", models.DateTimeField()),
                ("account_id", models.BigIntegerField()),
                ("model", models.TextField()),
                ("provider", models.TextField()),
                ("requests", models.BigIntegerField()),
                ("cost_nanos", models.BigIntegerField()),
                ("provider_cost_nanos", models.BigIntegerField()),
                ("uncosted_nanos", models.BigIntegerField()),
                ("uncosted_requests", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
