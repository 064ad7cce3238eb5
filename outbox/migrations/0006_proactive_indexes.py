from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("outbox", "0005_pauses_and_strangers")]

    operations = [
        migrations.AddIndex(
            model_name="deliveryrecord",
            index=models.Index(
                condition=models.Q(turn_id=None), fields=["channel", "created_at"], name="proactive_by_channel"
            ),
        ),
        migrations.AddIndex(
            model_name="deliveryrecord",
            index=models.Index(
                condition=models.Q(turn_id=None),
                fields=["conversation", "created_at"],
                name="proactive_by_conversation",
            ),
        ),
    ]
