"""Make a restored database safe: whatever was unfinished in it may have happened since.

The stamp is there from the first commit to the last, so a recovery that is cut short leaves every channel paused.
"""

from collections.abc import Sequence

from django.conf import settings
from django.db.models import QuerySet

from outbox.db.batch import Batch
from outbox.db.isolation import BATCH_SIZE
from outbox.db.transitions import transition
from outbox.messages.conversations import register_channels
from outbox.messages.deliveries import touch
from outbox.messages.states import State, move, supersede
from outbox.models import Attempt, Channel, DeliveryRecord, Message
from outbox.sending.outcomes import record
from outbox.transport import MessageType, Outcome
from turns.lifecycle import endings, journal
from turns.lifecycle.leases import close_lease
from turns.models import BackupStamp, Lease, Turn
from turns.recovery.verdicts import Verdict
from turns.selections import unfinished_turns

RESTORED = "restored"


def uncertain_turns() -> QuerySet[Turn]:
    return unfinished_turns().exclude(phase=Turn.Phase.INTERRUPTED)


def uncertain_messages() -> QuerySet[Message]:
    return Message.objects.filter(queued_at__isnull=False)


def uncertain_deliveries() -> list[list[str]]:
    """In batches, oldest first, so that senders are told in the order in which they wrote."""
    found = {*uncertain_turns().values_list("delivery__created_at", "number", "delivery")}
    found |= {*uncertain_messages().values_list("delivery__created_at", "number", "delivery")}
    ids = list(dict.fromkeys(pk for *_, pk in sorted(found)))
    return [ids[start : start + BATCH_SIZE] for start in range(0, len(ids), BATCH_SIZE)]


@transition
def begin(batch: Batch) -> None:
    """A database that came back by other means, such as pg_restore, has no stamp yet."""
    register_channels(settings.CHANNELS)
    if not BackupStamp.objects.exists():
        paused = list(Channel.objects.filter(paused=True).values_list("id", flat=True))
        BackupStamp.objects.create(taken_at=batch.now, paused_before=paused)
    Channel.objects.update(paused=True, restored_at=batch.now)


@transition
def assume_done(batch: Batch, delivery_ids: Sequence[str]) -> None:
    batch.lock_rows(DeliveryRecord, delivery_ids)
    messages = batch.load(Message.objects.filter(delivery__in=delivery_ids))
    for attempt in batch.load(Attempt.objects.filter(message__delivery__in=delivery_ids, expires_at__isnull=False)):
        record(batch, attempt, Outcome(outcome="unknown", code=RESTORED))
    for message in messages:
        _assume_sent(batch, message)
    # A holder that outlived the restore may still hand in its finished answer.
    for lease in batch.load(Lease.objects.filter(turn__delivery__in=delivery_ids, expires_at__isnull=False)):
        close_lease(batch, lease, Verdict.PARK, RESTORED)
    turns = batch.load(uncertain_turns().filter(delivery__in=delivery_ids).order_by("number"))
    parked = {turn.delivery_id for turn in turns}
    for message in messages:
        if message.type == MessageType.QUESTION and message.queued_at and message.delivery_id in parked:
            supersede(message)  # no answer could resume it
    for turn in turns:
        turn.started = True
        journal.distrust(batch, turn)
        endings.park(batch, turn)


def _assume_sent(batch: Batch, message: Message) -> None:
    is_placeholder = message.type == MessageType.PROGRESS and message.showing == Message.Showing.LIVE
    transport = batch.channels[message.channel_id].transport
    if is_placeholder and transport.edits and transport.reuses_placeholder:
        # The answer may have been edited into it since, and would be overwritten or deleted with it.
        message.showing = Message.Showing.CLEARED
        if message.queued_at:
            move(message, State.CANCELLED)
    elif message.queued_at:
        message.unknowns = max(message.unknowns, 1)
        message.first_tried_at = message.first_tried_at or message.created_at  # from when to look for it
    touch(batch, message.delivery_id)


@transition
def finish(batch: Batch) -> None:
    """Lift only the pause that came with the stamp."""
    for stamp in BackupStamp.objects.all():
        for pk in sorted(batch.channels):
            batch.lock_channel(pk).paused = pk in stamp.paused_before
        stamp.delete()
    batch.note("restore.recovered")
