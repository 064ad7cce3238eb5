"""The outbox's rows. A column that is null once a row is done keeps that row out of the hot indexes."""

from datetime import datetime

from django.conf import settings
from django.db import models
from django.db.models import Q

from outbox.base.content import Attached
from outbox.base.row import Row
from outbox.ids import IdField, new_id
from outbox.transport import INDICATORS, ORDERED, MessageType, Transport, file_of

# The holder of every attempt on a pull channel.
ADAPTER = "adapter"
HEALTHS = ("paused", "held", "deaf", "failing", "throttled", "ok")


class Channel(models.Model):
    """The run-time state of a configured channel."""

    name = models.CharField(max_length=64, unique=True)
    paused = models.BooleanField(default=False)

    held_code = models.CharField(max_length=64, blank=True)
    held_at = models.DateTimeField(null=True)
    probe_at = models.DateTimeField(null=True)

    # Retry-After, kept apart so that a throttled reaction or cleanup never delays an answer.
    posts_resume_at = models.DateTimeField(null=True)
    reactions_resume_at = models.DateTimeField(null=True)
    cleanup_resumes_at = models.DateTimeField(null=True)

    # Resends wait for a sign that the channel works. Only then does a send count itself as one.
    awaits_sign_since = models.DateTimeField(null=True)
    signs = models.BigIntegerField(default=0)

    # For a channel that we listen to ourselves.
    listener = models.CharField(max_length=128, blank=True)
    listener_renewed_at = models.DateTimeField(null=True)
    listener_expires_at = models.DateTimeField(null=True)
    cursor = models.JSONField(null=True)
    heard_at = models.DateTimeField(null=True)
    deaf_code = models.CharField(max_length=64, blank=True)
    skipped_events = models.BigIntegerField(default=0)
    ignored_messages = models.BigIntegerField(default=0, db_default=0)  # from senders who are not allowed
    ignored_at = models.DateTimeField(null=True)
    # A restore rewinds the cursor, so whatever was written before this may have been handled already.
    restored_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ["view"]
        permissions = [("pause_channel", "Can pause a channel"), ("resume_channel", "Can resume a channel")]

    def __str__(self) -> str:
        return self.name

    @property
    def transport(self) -> Transport:
        transport: Transport = settings.CHANNELS[self.name]
        return transport

    def health(self, now: datetime, *, failing: bool = False) -> str:
        """One of `HEALTHS`. `failing` is about its turns."""
        signs = (self.paused, self.held_at, self.deaf_code, failing, (self.posts_resume_at or now) > now, True)
        return next(word for word, shown in zip(HEALTHS, signs, strict=True) if shown)


class PauseRecord(models.Model):
    """An operator paused or resumed a channel."""

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="pauses")
    paused = models.BooleanField()
    by_command = models.BooleanField()  # otherwise the admin's log says who it was
    at = models.DateTimeField()

    class Meta:
        default_permissions = ()


class Conversation(models.Model):
    """A chat or a thread, and the row that every transition locks."""

    id = IdField(primary_key=True)  # a digest of the channel and `address`
    channel = models.ForeignKey(Channel, models.PROTECT)
    address = models.TextField()  # the channel's own id for it
    last_number = models.BigIntegerField(default=0)

    held_code = models.CharField(max_length=64, blank=True)
    resumes_at = models.DateTimeField(null=True)
    # On a channel that edits: a placeholder from before this is too far up to be edited into the reply.
    last_ordered_at = models.DateTimeField(null=True)
    queued_turns = models.IntegerField(default=0)  # how many have a place in its queue
    open_burst = IdField(null=True)  # the `merge_key` of the last turn in its queue, until a claim takes that turn

    history_from = models.BigIntegerField(default=0)  # turns with lower numbers are not given to the agent again
    history_blamed = models.BooleanField(default=False)  # it may be why the latest run failed
    session_from = models.BigIntegerField(default=0)  # the number of its latest /new
    stopped_early = models.BooleanField(default=False)  # a /stop here came before a message that it stops

    def __str__(self) -> str:
        return "conversation"

    def next_number(self) -> int:
        """Numbers are drawn under the lock, because sequence ids commit out of order."""
        self.last_number += 1
        return self.last_number


class DeliveryRecord(Row):
    """What we owe a sender, from acceptance until the ending is said and every indicator is cleaned up."""

    class State(models.TextChoices):
        OPEN = "open"
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"
        CANCELLED = "cancelled"

    id = IdField(primary_key=True, default=new_id)
    channel = models.ForeignKey(Channel, models.PROTECT, db_index=False)
    conversation = models.ForeignKey(Conversation, models.PROTECT)
    turn_id = IdField(null=True)  # none for a proactive message
    key_digest = IdField(null=True)  # a proactive message's idempotency key
    content_digest = IdField(null=True)
    context = models.JSONField(default=dict)

    state: "models.CharField[State, State]" = models.CharField(max_length=16, choices=State, default=State.OPEN.value)
    code = models.CharField(max_length=64, blank=True)
    attempts = models.IntegerField(default=0)
    ended = models.BooleanField(default=False)  # the ending has been queued
    abandoned = models.BooleanField(default=False)  # an operator cancelled it
    has_indicators = models.BooleanField(default=False)  # it has had a placeholder or a reaction
    withdrawn_through = models.BigIntegerField(default=0)  # indicators numbered up to here are no longer wanted
    created_at = models.DateTimeField()
    settled_at = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)  # while its state is `failed`
    erased = models.BooleanField(default=False)  # its content, and its turn's, is past retention

    class Meta:
        verbose_name = "delivery"
        verbose_name_plural = "deliveries"
        default_permissions = ["view"]
        permissions = [("redeliver", "Can send a reply again"), ("cancel_delivery", "Can cancel a delivery")]
        # None is on `state`, so that PostgreSQL can change it without touching an index.
        indexes = [
            models.Index(fields=["created_at", "id"], name="deliveries_by_age"),
            models.Index(fields=["created_at"], condition=Q(erased=False), name="deliveries_to_erase"),
            models.Index(fields=["created_at"], condition=Q(abandoned=True), name="deliveries_cancelled"),
            models.Index(fields=["failed_at"], condition=Q(failed_at__isnull=False), name="deliveries_failed"),
            # A turn's delivery is found through its turn, and so pays for neither of these.
            models.Index(fields=["channel", "created_at"], condition=Q(turn_id=None), name="proactive_by_channel"),
            models.Index(
                fields=["conversation", "created_at"], condition=Q(turn_id=None), name="proactive_by_conversation"
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["key_digest"], condition=Q(key_digest__isnull=False), name="one_delivery_per_key"
            ),
            models.CheckConstraint(
                condition=Q(settled_at=None) | Q(ended=True) | Q(abandoned=True), name="settled_only_after_the_ending"
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)


class Message(Row):
    """One platform call's worth of output. Its id is its idempotency key."""

    class State(models.TextChoices):
        """`messages/states.py` has the moves between these."""

        PENDING = "pending"
        SENDING = "sending"
        LAST_TRY = "last_try"  # it went out of date while it was being sent
        SENT = "sent"
        FAILED = "failed"
        WITHDRAWN = "withdrawn"  # by an operator, who can redeliver it
        CANCELLED = "cancelled"  # it is no longer wanted

    class Showing(models.TextChoices):
        """The life of an indicator, or of a question's buttons."""

        LIVE = "live"
        TAKEN = "taken"  # a reply is being edited into it
        CLEARED = "cleared"  # replaced, never placed, or its cleanup is queued

    id = IdField(primary_key=True, default=new_id)
    delivery = models.ForeignKey(DeliveryRecord, models.CASCADE, related_name="messages")
    channel = models.ForeignKey(Channel, models.PROTECT, db_index=False)
    conversation = models.ForeignKey(Conversation, models.DO_NOTHING, db_index=False, db_constraint=False)
    type = models.CharField(max_length=16, choices=[(kind.value, kind.value) for kind in MessageType])
    part = models.JSONField(default=dict)
    size = models.IntegerField(default=0)  # about how many characters `part` holds
    key_digest = IdField(null=True)  # its author's idempotency key
    number = models.BigIntegerField()
    index = models.IntegerField(default=0)  # which of its reply's `count` chunks it is
    count = models.IntegerField(default=1)
    final = models.BooleanField(default=False)

    state: "models.CharField[State, State]" = models.CharField(
        max_length=16, choices=State, default=State.PENDING.value
    )
    code = models.CharField(max_length=64, blank=True)
    place = models.BigIntegerField(null=True)  # an ordered message's place in its queue, until it settles
    due_at = models.DateTimeField(null=True)  # set only while it could be claimed, so only on the first in a queue
    unknowns = models.IntegerField(default=0)
    lands_by = models.DateTimeField(null=True)  # when the last try with an unknown outcome can no longer land
    counted_resends = models.IntegerField(default=0)  # marked resends that failed although the channel was working
    signs_seen = models.BigIntegerField(null=True)  # the channel's `signs`, while this waits for the next
    after_sign = models.BooleanField(default=False)  # another message was sent before its latest try
    receipt = models.JSONField(null=True)

    showing = models.CharField(max_length=16, choices=Showing, blank=True)
    target_id = IdField(null=True)  # the indicator that it replaces or removes

    # For a placeholder, whose text changes.
    revision = models.IntegerField(default=0)
    outdated = models.BooleanField(default=False)  # its text has changed since it was last claimed
    drafted_at = models.DateTimeField(null=True)  # when it last showed a new draft

    created_at = models.DateTimeField()
    queued_at = models.DateTimeField(null=True)  # since when it is owed; null once it settles
    first_tried_at = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["channel", "due_at"], condition=Q(due_at__isnull=False), name="messages_due"),
            models.Index(fields=["channel", "queued_at"], condition=Q(queued_at__isnull=False), name="messages_owed"),
            models.Index(
                fields=["channel", "signs_seen"], condition=Q(signs_seen__isnull=False), name="messages_awaiting_sign"
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["conversation", "place"], condition=Q(place__isnull=False), name="one_message_per_place"
            ),
            models.UniqueConstraint(
                fields=["key_digest"], condition=Q(key_digest__isnull=False), name="one_message_per_key"
            ),
            models.CheckConstraint(condition=Q(due_at=None) | Q(state="pending"), name="only_pending_messages_are_due"),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def is_ordered(self) -> bool:
        return self.type in ORDERED

    @property
    def is_indicator(self) -> bool:
        return self.type in INDICATORS

    @property
    def is_post(self) -> bool:
        """It appears in the chat as a message, so only one is in flight per conversation."""
        return self.is_ordered or self.type == MessageType.PROGRESS

    @property
    def file(self) -> Attached | None:
        return file_of(self.part)

    @property
    def is_shown_placeholder(self) -> bool:
        """Sending it again changes what is shown, and adds nothing."""
        return self.type == MessageType.PROGRESS and self.sent_at is not None

    @property
    def is_in_flight(self) -> bool:
        return self.state in (self.State.SENDING, self.State.LAST_TRY)

    @property
    def may_be_seen(self) -> bool:
        return self.sent_at is not None or self.unknowns > 0


class Attempt(Row):
    """One try at sending a message. While open, it is the claim on that send."""

    id = IdField(primary_key=True, default=new_id)
    message = models.ForeignKey(Message, models.CASCADE, related_name="attempts")
    conversation_id = IdField()
    is_posting = models.BooleanField(default=False)  # it is open, and its message takes the queue
    is_redraw = models.BooleanField(default=False)  # of a placeholder that was showing already
    holder = models.CharField(max_length=128)
    claimed_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField(null=True)  # null once closed
    closed_at = models.DateTimeField(null=True)
    outcome = models.CharField(max_length=16, blank=True)
    code = models.CharField(max_length=64, blank=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["expires_at"], condition=Q(expires_at__isnull=False), name="attempts_open")]
        constraints = [
            models.UniqueConstraint(
                fields=["message"], condition=Q(expires_at__isnull=False), name="one_open_attempt_per_message"
            ),
            models.UniqueConstraint(
                fields=["conversation_id"], condition=Q(is_posting=True), name="one_send_in_flight_per_conversation"
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)


class StoredFile(models.Model):
    """A file whose bytes are in the database, so that every host and every backup has them."""

    id = IdField(primary_key=True, default=new_id)
    name = models.TextField()
    type = models.CharField(max_length=255)
    size = models.BigIntegerField(default=0)  # of the chunks that it has
    uploader = models.CharField(max_length=80, blank=True)  # a client or an agent, which may always use it
    is_whole = models.BooleanField(default=False)
    uses = models.IntegerField(default=0)  # counted here, so that its row's lock decides between a use and a purge
    expires_at = models.DateTimeField()  # it goes once this has passed and it has no use

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["expires_at"], condition=Q(uses=0), name="files_unused")]

    def __str__(self) -> str:
        return str(self.id)


class FileChunk(models.Model):
    id = models.BigAutoField(primary_key=True)
    file = models.ForeignKey(StoredFile, models.DO_NOTHING, db_index=False)
    start = models.BigIntegerField()  # the number of bytes before it
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["file", "start"], name="one_chunk_per_start")]


class FileUse(models.Model):
    """A file belongs to this delivery, or to its turn, until their text is erased."""

    id = models.BigAutoField(primary_key=True)
    file = models.ForeignKey(StoredFile, models.PROTECT, db_index=False)
    delivery = models.ForeignKey(DeliveryRecord, models.PROTECT)
    agent = models.CharField(max_length=64, blank=True)  # of its turn. That agent's pull workers may read it

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["file", "delivery"], name="one_use_per_delivery")]


class FileStore(models.Model):
    """One row, with the size of all chunks. Each is counted in its own commit, so the limit holds for all hosts."""

    size = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()
