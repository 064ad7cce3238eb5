"""Claim due messages. An attempt is committed before the call, so a crash leaves a record that it may have landed."""

from datetime import datetime

from django.conf import settings

from outbox.db import clock, rows, sql
from outbox.db.batch import Batch, transition
from outbox.db.claiming import Candidate, claim_some, unclaimable
from outbox.messages.deliveries import withdrawn_marks
from outbox.messages.states import SUPERSEDED
from outbox.models import Attempt, Channel, Conversation, DeliveryRecord, Message
from outbox.sending.holds import throttled_types
from outbox.sending.outcomes import close_unsent, lock_attempts
from outbox.transport import Mark, MessageType, Outgoing

LATE_AFTER_SECONDS = 3600
# How long past its request timeout an attempt is left alone, so that its holder can still report it.
REPORT_SECONDS = 2
BUSY_LANE_SECONDS = 0.1
DUE = """
    SELECT id, conversation_id, size FROM outbox_message
    WHERE channel_id = %s AND due_at <= %s AND type = ANY(%s) AND NOT (id = ANY(%s)) {} ORDER BY due_at LIMIT %s
"""


def ready_channels(now: datetime) -> list[Channel]:
    """The channels that probably have something to send."""
    due = "SELECT 1 FROM outbox_message WHERE channel_id = outbox_channel.id AND due_at <= %s"
    return rows.select(Channel, f"NOT paused AND (probe_at IS NULL OR probe_at <= %s) AND EXISTS ({due})", now, now)


def claim_sends(channel: Channel, holder: str, limit: int, now: datetime) -> list[Outgoing]:
    """Open an attempt on up to `limit` messages. A held channel gets one, as its probe."""
    types = [type.value for type in set(MessageType) - set(throttled_types(channel, now))]

    def find(condition: str) -> list[Candidate]:
        due = sql.run(DUE.format(condition), channel.id, now, types, unclaimable.ids(), 1 if channel.held_at else limit)
        return list(map(Candidate._make, due))

    return claim_some(find, lambda candidates: _claim(channel.id, candidates, holder))


@transition
def _claim(batch: Batch, channel_id: int, candidates: list[Candidate], holder: str) -> list[Outgoing]:
    locked = batch.lock({candidate.conversation_id for candidate in candidates}, skip_locked=True)
    channel = batch.channels[channel_id]
    if channel.held_at:
        batch.lock_channel(channel_id)  # one probe at a time
    if channel.paused or (channel.probe_at or batch.now) > batch.now:
        return []
    ids = [candidate.id for candidate in candidates if candidate.conversation_id in locked]
    batch.fetch(Message, ids)
    messages = [m for m in (batch.get(Message, pk) for pk in ids) if m.due_at and m.due_at <= batch.now]
    batch.fetch(DeliveryRecord, [message.delivery_id for message in messages])
    messages = _let_through(batch, messages, locked)
    if channel.transport.edits:
        _take_placeholders(batch, messages)
    if channel.held_at and messages:
        channel.probe_at = clock.back_off(channel.held_at, batch.now)
    return [_outgoing(batch, message, _open(batch, message, holder)) for message in messages]


def _let_through(batch: Batch, messages: list[Message], lanes: set[str]) -> list[Message]:
    """One send in flight per conversation, speech before placeholders, and none while it is held back."""
    busy = {
        one.conversation_id for one in batch.select(Attempt, "conversation_id = ANY(%s) AND holds_lane", list(lanes))
    }
    through = []
    for message in sorted(messages, key=lambda message: not message.is_speech):
        resumes_at = batch.get(Conversation, message.conversation_id).resumes_at
        if not message.takes_the_lane:
            through.append(message)
        elif resumes_at and resumes_at > batch.now:
            message.due_at = resumes_at
        elif message.conversation_id in busy:
            message.due_at = clock.after(batch.now, BUSY_LANE_SECONDS)
        else:
            busy.add(message.conversation_id)
            through.append(message)
    return through


def _take_placeholders(batch: Batch, messages: list[Message]) -> None:
    """Edit speech into its placeholder, unless that would put it above something that was said since.

    A placeholder is taken once: a timed-out edit can land late, and would overwrite any other text put there.
    """
    fresh = {m.delivery_id: m for m in messages if m.is_speech and not m.target_id and not m.unknowns}
    for mark in withdrawn_marks(batch, [batch.get(DeliveryRecord, pk) for pk in fresh]):
        message, spoken_at = fresh[mark.delivery_id], batch.get(Conversation, mark.conversation_id).spoken_at
        editable = mark.type == MessageType.PROGRESS and mark.showing == Message.Showing.LIVE and mark.receipt
        in_order = mark.first_tried_at and (not spoken_at or mark.first_tried_at > spoken_at)
        if editable and in_order and not message.target_id:
            message.target_id, mark.showing = mark.id, Message.Showing.TAKEN


def _open(batch: Batch, message: Message, holder: str) -> Attempt:
    attempt = batch.add(
        Attempt,
        message_id=message.id,
        conversation_id=message.conversation_id,
        holds_lane=message.takes_the_lane,
        holder=holder,
        claimed_at=batch.now,
        expires_at=clock.after(batch.now, settings.LEASE_SECONDS),
    )
    message.state, message.due_at = Message.State.SENDING, None
    batch.get(DeliveryRecord, message.delivery_id).attempts += 1
    if not batch.channels[message.channel_id].transport.pulled:
        _start(batch, attempt, message)
    return attempt


def _start(batch: Batch, attempt: Attempt, message: Message) -> None:
    attempt.started_at = batch.now
    attempt.expires_at = clock.after(batch.now, settings.SEND_TIMEOUT_SECONDS + REPORT_SECONDS)
    message.first_tried_at = message.first_tried_at or batch.now


@transition
def start_attempt(batch: Batch, attempt_id: str) -> float | None:
    """An adapter is about to send. Returns the seconds that it has, or None if it must not send."""
    (attempt,) = lock_attempts(batch, [attempt_id])
    message = batch.get(Message, attempt.message_id)
    if attempt.closed_at:
        return None
    delivery = batch.get(DeliveryRecord, message.delivery_id)
    withdrawn = message.number <= delivery.withdrawn_through if message.is_mark else delivery.abandoned
    withdrawn |= message.code == SUPERSEDED
    if not attempt.started_at and (message.sent_at or (withdrawn and message.type != MessageType.CLEANUP)):
        close_unsent(batch, attempt, "withdrawn")
        return None
    # A repeat renews the time too: the adapter never heard the first answer, so its send begins only now.
    _start(batch, attempt, message)
    return float(settings.SEND_TIMEOUT_SECONDS)


def _outgoing(batch: Batch, message: Message, attempt: Attempt) -> Outgoing:
    delivery = batch.get(DeliveryRecord, message.delivery_id)
    late = message.is_speech and (batch.now - message.created_at).total_seconds() > LATE_AFTER_SECONDS
    return Outgoing(
        attempt_id=attempt.id,
        key=message.id,
        type=message.type,
        part=message.part,
        index=message.index,
        count=message.count,
        final=message.final,
        channel=batch.channels[message.channel_id].name,
        conversation=batch.get(Conversation, message.conversation_id).address,
        context=delivery.context,
        delivery_id=delivery.id,
        turn_id=delivery.turn_id,
        created_at=message.created_at,
        first_tried_at=message.first_tried_at or batch.now,
        unknowns=message.unknowns,
        late=late,
        preface=f"{settings.NOTICES.late} " if late and not message.index and message.type != MessageType.CLEAR else "",
        target=_target(batch, message),
    )


def _target(batch: Batch, message: Message) -> Mark | None:
    if not message.target_id:
        return None
    mark = batch.get(Message, message.target_id)
    receipt = mark.receipt if message.is_speech else message.part.get("receipt")
    return Mark(mark.type, mark.id, receipt, mark.first_tried_at or mark.created_at)
