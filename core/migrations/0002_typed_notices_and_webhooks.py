import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("core", "0001_initial"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="notice",
            name="notices_due",
        ),
        migrations.AddField(
            model_name="notice",
            name="can_wait",
            field=models.BooleanField(
                db_default=False, default=False, help_text="So that a month's invoices hold up no warning."
            ),
        ),
        migrations.AddField(
            model_name="notice",
            name="data",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="notice",
            name="for_staff",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="notice",
            name="type",
            field=models.TextField(db_default="notice", default="notice"),
        ),
        migrations.AddField(
            model_name="notice",
            name="webhook_attempts",
            field=models.PositiveSmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="notice",
            name="webhook_due_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="notice",
            name="webhook_problem",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="notice",
            name="webhook_sent_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="notice",
            name="created_at",
            field=models.DateTimeField(db_index=True, default=django.utils.timezone.now),
        ),
        migrations.AlterField(
            model_name="notice",
            name="recipient",
            field=models.TextField(blank=True, help_text="Empty for staff, and where there is no email to send."),
        ),
        migrations.AddIndex(
            model_name="notice",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["can_wait", "due_at"], name="emails_due"
            ),
        ),
        migrations.AddIndex(
            model_name="notice",
            index=models.Index(
                condition=models.Q(("webhook_due_at__isnull", False)),
                fields=["can_wait", "webhook_due_at"],
                name="webhooks_due",
            ),
        ),
        migrations.RunSQL("UPDATE core_notice SET for_staff = true WHERE recipient = ''", migrations.RunSQL.noop),
    ]
