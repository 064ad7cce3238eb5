from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("turns", "0007_steps")]

    operations = [
        migrations.AddField(model_name="heartbeat", name="knows", field=models.JSONField(default=dict)),
        migrations.AddField(model_name="turn", name="kept_policy", field=models.JSONField(null=True)),
    ]
