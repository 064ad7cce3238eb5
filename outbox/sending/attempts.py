"""Claim due messages. An attempt is committed before the call, so a crash leaves a record that it may have landed."""

from collections.abc import Sequence
from datetime import datetime

from django.conf import settings

from outbox.base.files import time_limit
from outbox.db import clock, queries
from outbox.db.batch import Batch
from outbox.db.claiming import Candidate, claim_some, unclaimable
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.messages.drafts import is_draft
from outbox.messages.progress import withdrawn_indicators
from outbox.messages.states import State, move
from outbox.models import ADAPTER, Attempt, Channel, Conversation, DeliveryRecord, Message
from outbox.sending import redrawing
from outbox.sending.holds import throttled_types
from outbox.sending.outcomes import close_unsent, lock_attempts
from outbox.transport import Indicator, MessageType, Outgoing

LATE_AFTER_SECONDS = 3600
# How long past its request timeout an attempt is left alone, so that its holder can still report it.
REPORT_SECONDS = 2
BUSY_CONVERSATION_SECONDS = 0.1


def ready_channels(now: datetime) -> list[Channel]:
    """The channels that probably have something to send."""
    return queries.READY_CHANNELS(now=now)


def claim_sends(channel: Channel, holder: str, limit: int, now: datetime) -> list[Outgoing]:
    """Open an attempt on up to `limit` messages. A held channel gets one, as its probe."""
    limit = 1 if channel.held_at else limit
    types = [type.value for type in set(MessageType) - set(throttled_types(channel, now))]

    def find(only_unlocked: bool) -> list[Candidate]:
        due = queries.due_messages(only_unlocked)(
            channel_id=channel.id, now=now, types=types, set_aside=unclaimable.ids(), limit=limit
        )
        return list(map(Candidate._make, due))

    return claim_some(find, lambda candidates: _claim(channel.id, candidates, holder))


@transition
def _claim(batch: Batch, channel_id: int, candidates: list[Candidate], holder: str) -> list[Outgoing]:
    batch.wakes_others = False
    locked = batch.lock({candidate.conversation_id for candidate in candidates}, skip_locked=True)
    channel = batch.channels[channel_id]
    if channel.held_at:
        batch.lock_channel(channel_id)  # one probe at a time
    if channel.paused or (channel.probe_at or batch.now) > batch.now:
        return []
    ids = [candidate.id for candidate in candidates if candidate.conversation_id in locked]
    batch.fetch(Message, ids)
    messages = [m for m in (batch.get(Message, pk) for pk in ids) if m.due_at and m.due_at <= batch.now]
    return _open_all(batch, channel, messages, holder)


def claim_added(batch: Batch, channel: Channel, holder: str, limit: int) -> list[Outgoing]:
    """Claim the messages that this batch has put in empty queues, which saves them a commit. Call it last."""
    batch.reconcile()
    firsts: dict[str, Message] = {}
    for message in batch.held(Message):
        if message.place and message.channel_id == channel.id:
            firsts.setdefault(message.conversation_id, message)
    if not firsts or channel.paused or channel.held_at or throttled_types(channel, batch.now):
        return []
    for (conversation_id,) in queries.WITH_QUEUED_MESSAGES(conversation_ids=list(firsts)):
        del firsts[conversation_id]
    return _open_all(batch, channel, list(firsts.values())[:limit], holder) if firsts else []


def _open_all(batch: Batch, channel: Channel, messages: list[Message], holder: str) -> list[Outgoing]:
    batch.fetch(DeliveryRecord, [message.delivery_id for message in messages])
    messages = _let_through(batch, messages)
    if channel.transport.edits and channel.transport.reuses_placeholder:
        _take_placeholders(batch, messages)
    redrawing.begin(batch, messages)
    if channel.held_at and messages:
        channel.probe_at = clock.back_off(channel.held_at, batch.now)
    return [_outgoing(batch, message, _open(batch, message, holder)) for message in messages]


def _let_through(batch: Batch, messages: list[Message]) -> list[Message]:
    """One send in flight per conversation, placeholders last, and none while it is held back."""
    in_flight = queries.POSTS_IN_FLIGHT(conversation_ids=[message.conversation_id for message in messages])
    busy = {attempt.conversation_id for attempt in in_flight}
    through = []
    for message in sorted(messages, key=lambda message: not message.is_ordered):
        resumes_at = batch.get(Conversation, message.conversation_id).resumes_at
        if not message.is_post:
            through.append(message)
        elif resumes_at and resumes_at > batch.now:
            message.due_at = resumes_at
        elif message.conversation_id in busy:
            message.due_at = clock.after(batch.now, BUSY_CONVERSATION_SECONDS)
        else:
            busy.add(message.conversation_id)
            through.append(message)
    return through


def _take_placeholders(batch: Batch, messages: list[Message]) -> None:
    """Edit an ordered message into its placeholder, unless that would put it above something that was said since.

    A placeholder is taken once: a timed-out edit can land late, and would overwrite any other text put there. For
    the same reason, it is not taken after a draft has timed out.
    """
    fresh = {m.delivery_id: m for m in messages if m.is_ordered and not (m.target_id or m.unknowns or m.file)}
    for shown in withdrawn_indicators(batch, [batch.get(DeliveryRecord, pk) for pk in fresh]):
        message, said_at = fresh[shown.delivery_id], batch.get(Conversation, shown.conversation_id).last_ordered_at
        editable = shown.type == MessageType.PROGRESS and shown.showing == Message.Showing.LIVE and shown.receipt
        in_order = shown.first_tried_at and (not said_at or shown.first_tried_at > said_at)
        if editable and in_order and not message.target_id and not (shown.target_id and shown.unknowns):
            message.target_id, shown.showing = shown.id, Message.Showing.TAKEN


def _open(batch: Batch, message: Message, holder: str) -> Attempt:
    attempt = Attempt(
        message_id=message.id,
        conversation_id=message.conversation_id,
        is_posting=message.is_post,
        is_redraw=message.is_shown_placeholder,
        holder=holder,
        claimed_at=batch.now,
        expires_at=clock.after(batch.now, settings.LEASE_SECONDS),
    )
    batch.add(attempt)
    move(message, State.SENDING)
    batch.get(DeliveryRecord, message.delivery_id).attempts += 1
    if not batch.channels[message.channel_id].transport.pulled:
        _start(batch, attempt, message)
    return attempt


def _start(batch: Batch, attempt: Attempt, message: Message) -> None:
    attempt.started_at = batch.now
    # A worker of ours renews an upload's attempt instead.
    seconds = time_limit(message.file if attempt.holder == ADAPTER else None)
    attempt.expires_at = clock.after(batch.now, seconds + REPORT_SECONDS)
    message.first_tried_at = message.first_tried_at or batch.now


@transition
def start_attempts(batch: Batch, ids: Sequence[str]) -> list[float | Skipped | None]:
    """An adapter is about to send. Returns the seconds that it has for each, or None where it must not send."""
    batch.wakes_others = False
    attempts = {attempt.id: attempt for attempt in lock_attempts(batch, ids)}
    return [_start_unless_withdrawn(batch, attempts[pk]) if pk in attempts else SKIPPED for pk in ids]


def _start_unless_withdrawn(batch: Batch, attempt: Attempt) -> float | None:
    message = batch.get(Message, attempt.message_id)
    if attempt.closed_at:
        return None
    delivery = batch.get(DeliveryRecord, message.delivery_id)
    withdrawn = message.number <= delivery.withdrawn_through if message.is_indicator else delivery.abandoned
    withdrawn |= message.state == State.LAST_TRY
    landed = message.sent_at and not attempt.is_redraw
    if not attempt.started_at and (landed or (withdrawn and message.type != MessageType.CLEANUP)):
        close_unsent(batch, attempt, "withdrawn")
        batch.wakes_others = True
        return None
    # A repeat renews the time too: the adapter never heard the first answer, so its send begins only now.
    _start(batch, attempt, message)
    return time_limit(message.file)


def _outgoing(batch: Batch, message: Message, attempt: Attempt) -> Outgoing:
    delivery = batch.get(DeliveryRecord, message.delivery_id)
    late = message.is_ordered and (batch.now - message.created_at).total_seconds() > LATE_AFTER_SECONDS
    channel, part = batch.channels[message.channel_id], message.part
    if is_draft(part):
        part = channel.transport.plan_draft(part["draft"], part["activity"], settings.NOTICES.working)
    is_closed = message.showing and message.number <= delivery.withdrawn_through
    return Outgoing(
        attempt_id=attempt.id,
        key=message.id,
        type=message.type,
        part=part,
        index=message.index,
        count=message.count,
        final=message.final,
        channel=channel.name,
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
        revision=message.revision,
        choices=() if is_closed else part.get("choices", ()),
    )


def _target(batch: Batch, message: Message) -> Indicator | None:
    if not message.target_id:
        return None
    indicator = batch.get(Message, message.target_id)
    receipt = message.part.get("receipt") if message.type == MessageType.CLEANUP else indicator.receipt
    part = indicator.part if indicator.type == MessageType.QUESTION else {}
    return Indicator(indicator.type, indicator.id, receipt, indicator.first_tried_at or indicator.created_at, part)
