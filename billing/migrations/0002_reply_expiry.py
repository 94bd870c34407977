import uuid

import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("billing", "0001_initial")]

    operations = [
        migrations.AddField(
            "reply", "created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)
        ),
        migrations.AddField("reply", "order_id", models.UUIDField(default=uuid.uuid4)),
        migrations.RunSQL("UPDATE billing_reply SET order_id = id", migrations.RunSQL.noop),
    ]
