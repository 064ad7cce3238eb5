import django.db.models.deletion
from django.db import migrations, models

import outbox.ids


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("outbox", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="BackupStamp",
            fields=[
                ("id", models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("taken_at", models.DateTimeField()),
                ("paused_before", models.JSONField(default=list)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("name", models.CharField(max_length=128, primary_key=True, serialize=False)),
                ("role", models.CharField(choices=[("web", "Web"), ("worker", "Worker")], max_length=8)),
                ("seen_at", models.DateTimeField()),
                ("stopped", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("key", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("opened_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RemoteCancel",
            fields=[
                ("id", outbox.ids.IdField(default=outbox.ids.new_id, max_length=24, primary_key=True, serialize=False)),
                ("turn_id", outbox.ids.IdField(max_length=24)),
                ("agent", models.CharField(max_length=64)),
                ("handle", models.JSONField()),
                ("tries", models.IntegerField(default=0)),
                ("due_at", models.DateTimeField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                ("id", outbox.ids.IdField(default=outbox.ids.new_id, max_length=24, primary_key=True, serialize=False)),
                ("agent", models.CharField(max_length=64)),
                ("number", models.BigIntegerField()),
                ("for_agent", models.BooleanField(default=True)),
                ("message_id", models.TextField()),
                ("key_digest", outbox.ids.IdField(max_length=24)),
                ("sender", models.TextField(blank=True)),
                ("origin", models.TextField(blank=True)),
                ("text", models.TextField(blank=True)),
                ("text_digest", outbox.ids.IdField(max_length=24)),
                ("attachments", models.JSONField(default=list)),
                ("reply", models.TextField(blank=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("accepted", "Accepted"),
                            ("running", "Running"),
                            ("awaiting_confirmation", "Awaiting Confirmation"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="accepted",
                        max_length=24,
                    ),
                ),
                ("reason", models.CharField(blank=True, max_length=64)),
                ("place", models.BigIntegerField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("deadline_at", models.DateTimeField(null=True)),
                ("runs", models.IntegerField(default=1)),
                ("started", models.BooleanField(default=False)),
                ("handle", models.JSONField(null=True)),
                ("lapses", models.IntegerField(default=0)),
                ("allowance_seconds", models.FloatField(null=True)),
                ("last_look", models.BooleanField(default=False)),
                ("question", models.TextField(blank=True)),
                ("question_message_id", outbox.ids.IdField(max_length=24, null=True)),
                ("answer", models.JSONField(null=True)),
                (
                    "answer_state",
                    models.CharField(
                        blank=True,
                        choices=[("waiting", "Waiting"), ("unsure", "Unsure"), ("taken", "Taken")],
                        max_length=16,
                    ),
                ),
                ("accepted_at", models.DateTimeField()),
                ("claimed_at", models.DateTimeField(null=True)),
                ("changed_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "channel",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, to="outbox.channel"),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False, on_delete=django.db.models.deletion.PROTECT, to="outbox.conversation"
                    ),
                ),
                (
                    "delivery",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="outbox.deliveryrecord"
                    ),
                ),
            ],
            options={
                "permissions": [("retry_turn", "Can run a turn again"), ("cancel_turn", "Can cancel a turn")],
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("id", outbox.ids.IdField(default=outbox.ids.new_id, max_length=24, primary_key=True, serialize=False)),
                ("conversation_id", outbox.ids.IdField(max_length=24)),
                ("agent", models.CharField(max_length=64)),
                ("run", models.IntegerField()),
                ("mode", models.CharField(max_length=8)),
                ("holder", models.CharField(max_length=128)),
                ("claimed_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("outcome", models.CharField(blank=True, max_length=16)),
                ("code", models.CharField(blank=True, max_length=64)),
                (
                    "turn",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="leases", to="turns.turn"
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["agent", "due_at"], name="turns_due"
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("deadline_at__isnull", False)), fields=["deadline_at"], name="turns_unfinished"
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["accepted_at", "id"], name="turns_by_age"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("state", "failed")), fields=["accepted_at", "id"], name="turns_failed"
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("state", "cancelled")), fields=["accepted_at", "id"], name="turns_cancelled"
            ),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(fields=("key_digest",), name="one_turn_per_message"),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(fields=("conversation", "number"), name="one_turn_per_number"),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(
                condition=models.Q(("place__isnull", False)),
                fields=("conversation", "place"),
                name="one_turn_per_place",
            ),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "running")),
                fields=("conversation",),
                name="one_running_turn_per_conversation",
            ),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.UniqueConstraint(
                condition=models.Q(("question_message_id__isnull", False)),
                fields=("conversation",),
                name="one_open_question_per_conversation",
            ),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.CheckConstraint(
                condition=models.Q(("deadline_at__isnull", False), ("ended_at__isnull", False), _connector="OR"),
                name="every_wait_has_a_deadline",
            ),
        ),
        migrations.AddConstraint(
            model_name="turn",
            constraint=models.CheckConstraint(
                condition=models.Q(("due_at", None), ("state", "accepted"), _connector="OR"),
                name="only_accepted_turns_are_due",
            ),
        ),
        migrations.AddIndex(
            model_name="lease",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)), fields=["agent", "expires_at"], name="leases_open"
            ),
        ),
        migrations.AddConstraint(
            model_name="lease",
            constraint=models.UniqueConstraint(
                condition=models.Q(("expires_at__isnull", False)), fields=("turn",), name="one_open_lease_per_turn"
            ),
        ),
    ]
