from django.db import migrations

INDEXES = {
    "calls_by_model": "(model, id)",
    "failed_calls": "(id) WHERE status <> 200",
    "estimated_calls": "(id) WHERE estimated",
    "written_off_calls": "(id) WHERE written_off_nanos > 0",
}


class Migration(migrations.Migration):
    dependencies = [("quota", "0002_calls")]
    operations = [
        migrations.RunSQL(f"CREATE INDEX {name} ON quota_call {columns}", f"DROP INDEX {name}")
        for name, columns in INDEXES.items()
    ]
