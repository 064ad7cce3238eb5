from typing import Any

from django.db import migrations, models

import outbox.ids

# `short_digest`, as each database writes it. Django gives SQLite its SHA256.
SHORT_DIGEST = {
    "postgresql": "left(encode(sha256(convert_to(nullif({}, ''), 'UTF8')), 'hex'), 8)",
    "sqlite": "substr(SHA256(nullif({}, '')), 1, 8)",
}


def fill_in(apps: Any, schema_editor: Any) -> None:
    of = SHORT_DIGEST[schema_editor.connection.vendor].format
    schema_editor.execute(f"UPDATE turns_turn SET sender_digest = {of('sender')}, message_digest = {of('message_id')}")


class Migration(migrations.Migration):
    dependencies = [("turns", "0008_hosts")]

    operations = [
        migrations.AddField(model_name="turn", name="message_digest", field=outbox.ids.IdField(null=True)),
        migrations.AddField(model_name="turn", name="sender_digest", field=outbox.ids.IdField(null=True)),
        migrations.RunPython(fill_in, migrations.RunPython.noop),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(deadline_at=None),
                fields=["message_digest", "accepted_at"],
                name="turns_by_message",
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(deadline_at=None, sender_digest__isnull=False),
                fields=["sender_digest", "accepted_at"],
                name="turns_by_sender",
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(deadline_at=None),
                fields=["channel", "agent", "accepted_at"],
                name="turns_by_channel",
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(condition=models.Q(state="failed"), fields=["ended_at"], name="turns_failed_lately"),
        ),
    ]
