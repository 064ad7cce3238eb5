import django.db.models.deletion
from django.db import migrations, models

import outbox.ids


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("id", models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64, unique=True)),
                ("paused", models.BooleanField(default=False)),
                ("held_code", models.CharField(blank=True, max_length=64)),
                ("held_at", models.DateTimeField(null=True)),
                ("probe_at", models.DateTimeField(null=True)),
                ("speech_resumes_at", models.DateTimeField(null=True)),
                ("reactions_resume_at", models.DateTimeField(null=True)),
                ("cleanup_resumes_at", models.DateTimeField(null=True)),
                ("listener", models.CharField(blank=True, max_length=128)),
                ("listener_expires_at", models.DateTimeField(null=True)),
                ("cursor", models.JSONField(null=True)),
                ("heard_at", models.DateTimeField(null=True)),
                ("deaf_code", models.CharField(blank=True, max_length=64)),
                ("skipped_events", models.BigIntegerField(default=0)),
                ("restored_at", models.DateTimeField(null=True)),
            ],
            options={
                "permissions": [("pause_channel", "Can pause a channel"), ("resume_channel", "Can resume a channel")],
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                ("id", outbox.ids.IdField(max_length=24, primary_key=True, serialize=False)),
                ("address", models.TextField()),
                ("last_number", models.BigIntegerField(default=0)),
                ("held_code", models.CharField(blank=True, max_length=64)),
                ("resumes_at", models.DateTimeField(null=True)),
                ("spoken_at", models.DateTimeField(null=True)),
                ("channel", models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, to="outbox.channel")),
            ],
        ),
        migrations.CreateModel(
            name="DeliveryRecord",
            fields=[
                ("id", outbox.ids.IdField(default=outbox.ids.new_id, max_length=24, primary_key=True, serialize=False)),
                ("turn_id", outbox.ids.IdField(max_length=24, null=True)),
                ("key_digest", outbox.ids.IdField(max_length=24, null=True)),
                ("content_digest", outbox.ids.IdField(max_length=24, null=True)),
                ("context", models.JSONField(default=dict)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="open",
                        max_length=16,
                    ),
                ),
                ("code", models.CharField(blank=True, max_length=64)),
                ("attempts", models.IntegerField(default=0)),
                ("ended", models.BooleanField(default=False)),
                ("abandoned", models.BooleanField(default=False)),
                ("marked", models.BooleanField(default=False)),
                ("withdrawn_through", models.BigIntegerField(default=0)),
                ("created_at", models.DateTimeField()),
                ("settled_at", models.DateTimeField(null=True)),
                ("failed_at", models.DateTimeField(null=True)),
                ("erased", models.BooleanField(default=False)),
                (
                    "channel",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, to="outbox.channel"),
                ),
                (
                    "conversation",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, to="outbox.conversation"),
                ),
            ],
            options={
                "verbose_name": "delivery",
                "verbose_name_plural": "deliveries",
                "permissions": [("redeliver", "Can send a reply again"), ("cancel_delivery", "Can cancel a delivery")],
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", outbox.ids.IdField(default=outbox.ids.new_id, max_length=24, primary_key=True, serialize=False)),
                (
                    "type",
                    models.CharField(
                        choices=[
                            ("reply", "reply"),
                            ("question", "question"),
                            ("notice", "notice"),
                            ("clear", "clear"),
                            ("progress", "progress"),
                            ("reaction", "reaction"),
                            ("cleanup", "cleanup"),
                        ],
                        max_length=16,
                    ),
                ),
                ("part", models.JSONField(default=dict)),
                ("key_digest", outbox.ids.IdField(max_length=24, null=True)),
                ("number", models.BigIntegerField()),
                ("index", models.IntegerField(default=0)),
                ("count", models.IntegerField(default=1)),
                ("final", models.BooleanField(default=False)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("sending", "Sending"),
                            ("sent", "Sent"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("code", models.CharField(blank=True, max_length=64)),
                ("place", models.BigIntegerField(null=True)),
                ("due_at", models.DateTimeField(null=True)),
                ("unknowns", models.IntegerField(default=0)),
                ("lands_by", models.DateTimeField(null=True)),
                ("receipt", models.JSONField(null=True)),
                (
                    "showing",
                    models.CharField(
                        blank=True,
                        choices=[("live", "Live"), ("taken", "Taken"), ("cleared", "Cleared")],
                        max_length=16,
                    ),
                ),
                ("target_id", outbox.ids.IdField(max_length=24, null=True)),
                ("created_at", models.DateTimeField()),
                ("queued_at", models.DateTimeField(null=True)),
                ("first_tried_at", models.DateTimeField(null=True)),
                ("sent_at", models.DateTimeField(null=True)),
                (
                    "channel",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.PROTECT, to="outbox.channel"),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="outbox.conversation",
                    ),
                ),
                (
                    "delivery",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="messages", to="outbox.deliveryrecord"
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", outbox.ids.IdField(default=outbox.ids.new_id, max_length=24, primary_key=True, serialize=False)),
                ("conversation_id", outbox.ids.IdField(max_length=24)),
                ("holds_lane", models.BooleanField(default=False)),
                ("holder", models.CharField(max_length=128)),
                ("claimed_at", models.DateTimeField()),
                ("started_at", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
                ("outcome", models.CharField(blank=True, max_length=16)),
                ("code", models.CharField(blank=True, max_length=64)),
                (
                    "message",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="attempts", to="outbox.message"
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="deliveryrecord",
            index=models.Index(fields=["created_at", "id"], name="deliveries_by_age"),
        ),
        migrations.AddIndex(
            model_name="deliveryrecord",
            index=models.Index(
                condition=models.Q(("erased", False)), fields=["created_at"], name="deliveries_to_erase"
            ),
        ),
        migrations.AddIndex(
            model_name="deliveryrecord",
            index=models.Index(
                condition=models.Q(("abandoned", True)), fields=["created_at"], name="deliveries_cancelled"
            ),
        ),
        migrations.AddIndex(
            model_name="deliveryrecord",
            index=models.Index(
                condition=models.Q(("failed_at__isnull", False)), fields=["failed_at"], name="deliveries_failed"
            ),
        ),
        migrations.AddConstraint(
            model_name="deliveryrecord",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key_digest__isnull", False)), fields=("key_digest",), name="one_delivery_per_key"
            ),
        ),
        migrations.AddConstraint(
            model_name="deliveryrecord",
            constraint=models.CheckConstraint(
                condition=models.Q(("settled_at", None), ("ended", True), ("abandoned", True), _connector="OR"),
                name="settled_only_after_the_ending",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["channel", "due_at"], name="messages_due"
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("queued_at__isnull", False)), fields=["channel", "queued_at"], name="messages_owed"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("place__isnull", False)),
                fields=("conversation", "place"),
                name="one_message_per_place",
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key_digest__isnull", False)), fields=("key_digest",), name="one_message_per_key"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.CheckConstraint(
                condition=models.Q(("due_at", None), ("state", "pending"), _connector="OR"),
                name="only_pending_messages_are_due",
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)), fields=["expires_at"], name="attempts_open"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("expires_at__isnull", False)),
                fields=("message",),
                name="one_open_attempt_per_message",
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("holds_lane", True)),
                fields=("conversation_id",),
                name="one_send_in_flight_per_conversation",
            ),
        ),
    ]
