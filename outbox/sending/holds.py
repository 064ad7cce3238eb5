"""What keeps a channel or a conversation from sending: a hold after `blocked`, and a stored Retry-After."""

from datetime import datetime

from outbox.base.backoff import Backoff
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.models import Attempt, Channel, Conversation, DeliveryRecord, Message
from outbox.transport import ORDERED, MessageType, Outcome

# Weixin's refusals last about an hour, and hammering is reported to prolong them.
HELD_CONVERSATION = Backoff(0.5, 600)

THROTTLES = {
    "posts_resume_at": {*ORDERED, MessageType.PROGRESS},
    "reactions_resume_at": {MessageType.REACTION},
    "cleanup_resumes_at": {MessageType.CLEANUP},
}


def throttled_types(channel: Channel, now: datetime) -> list[MessageType]:
    return [type for column, types in THROTTLES.items() if (getattr(channel, column) or now) > now for type in types]


def hold_back(batch: Batch, attempt: Attempt, message: Message, outcome: Outcome) -> datetime:
    """Apply an outcome that calls for another try, and return when the message is next due."""
    conversation = batch.get(Conversation, message.conversation_id)
    failing_since = message.first_tried_at or batch.now
    asked_for = clock.after(batch.now, outcome.retry_after or 0)
    due_at = asked_for if outcome.retry_after else clock.back_off(failing_since, batch.now)

    if outcome.outcome == "blocked" and outcome.scope != "conversation":
        channel = batch.lock_channel(message.channel_id)
        held_at = hold_channel(batch, channel, outcome)
        # Another send that was in flight may have been given a longer Retry-After.
        channel.probe_at = max(clock.back_off(held_at, batch.now), asked_for, channel.probe_at or asked_for)
    elif outcome.outcome == "blocked":
        due_at = max(clock.back_off(failing_since, batch.now, HELD_CONVERSATION), asked_for)
        if message.is_post:
            due_at = batch.now if _heard_from_during(batch, attempt) else due_at
            conversation.held_code, conversation.resumes_at = outcome.code or "blocked", due_at
    elif outcome.retry_after and outcome.scope == "channel":
        channel = batch.lock_channel(message.channel_id)
        column = next(column for column, types in THROTTLES.items() if message.type in types)
        setattr(channel, column, max(getattr(channel, column) or due_at, due_at))
    elif outcome.retry_after and message.is_post:
        conversation.held_code, conversation.resumes_at = "", due_at  # no longer a hold, which writing would lift
    return due_at


def _heard_from_during(batch: Batch, attempt: Attempt) -> bool:
    """The person wrote while this try was in flight, so its refusal is already out of date."""
    inbound = DeliveryRecord.objects.filter(conversation=attempt.conversation_id, turn_id__isnull=False)
    return inbound.filter(created_at__gt=attempt.claimed_at, created_at__lte=batch.now).exists()


def release(batch: Batch, message: Message) -> None:
    """The platform judged a message on its merits, so neither its channel nor its conversation is blocked."""
    channel = batch.channels[message.channel_id]
    if channel.held_at and batch.lock_channel(channel.id).held_at:
        release_channel(batch, channel)
    if message.is_post:
        batch.get(Conversation, message.conversation_id).held_code = ""


def hold_channel(batch: Batch, channel: Channel, outcome: Outcome) -> datetime:
    """Returns since when it is held."""
    if not channel.held_at:
        channel.held_at = batch.now
        batch.note("channel.held", channel=channel.name, code=outcome.code)
    channel.held_code = outcome.code or "blocked"
    return channel.held_at


def release_channel(batch: Batch, channel: Channel) -> None:
    channel.held_at, channel.probe_at, channel.held_code = None, None, ""
    batch.note("channel.released", channel=channel.name)


def hear_from(batch: Batch, conversation: Conversation) -> None:
    """Some platforms let us write only soon after the person has: try a held conversation at once."""
    if conversation.held_code and conversation.resumes_at:
        conversation.resumes_at = None
        waiting = Message.objects.filter(conversation=conversation, place__isnull=False, due_at__isnull=False)
        for message in batch.load(waiting):
            message.due_at = batch.now
