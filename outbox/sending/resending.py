"""What follows a try whose outcome is unknown. An outage must never use up a reply, nor a reply flood a chat.

Where a resend cannot be checked, it is marked as a possible repeat. Three of those end the reply, but one counts only
if the channel was working: it timed out although a probe had passed, or other messages were sent before and after it.
"""

from collections.abc import Sequence
from datetime import datetime

from django.conf import settings
from django.db.models import Q, QuerySet

from outbox.base.backoff import Backoff
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.messages.adding import add_message
from outbox.messages.deliveries import fail
from outbox.models import Attempt, Channel, Conversation, DeliveryRecord, Message
from outbox.sending.calls import OUTCOME_UNKNOWN, MarkedOutcome, policy_for
from outbox.sending.uploads import name_instead
from outbox.transport import MessageType, Outcome

MAX_COUNTED_RESENDS = 3
COUNTED_APART_SECONDS = 120
BETWEEN_RESENDS = Backoff(1, 100 * 86400)  # in effect, it doubles until `give_up_after_seconds`


def pace_resend(batch: Batch, message: Message, outcome: Outcome) -> None:
    """The message is pending again after an unknown outcome. Decide how long it waits, or that it has failed."""
    channel, probed = batch.channels[message.channel_id], isinstance(outcome, MarkedOutcome)
    if not probed and policy_for(channel.transport, message.type, bool(message.target_id)) != "mark":
        return
    if not message.is_ordered:
        fail(batch, message, OUTCOME_UNKNOWN)  # a second placeholder could never be removed
    elif probed and outcome.code == "timeout":
        message.after_sign = False
        _count(batch, message)
    else:
        channel = batch.lock_channel(channel.id)
        if message.signs_seen is not None:  # this try came by itself, not because of a sign
            message.after_sign = message.signs_seen < channel.signs
        channel.awaits_sign_since, message.signs_seen = batch.now, channel.signs
        # One that is about to count waits for the sign that would decide it.
        _wait_at_least(
            batch,
            message,
            max(BETWEEN_RESENDS.after_tries(message.unknowns), COUNTED_APART_SECONDS * message.after_sign),
        )


def _wait_at_least(batch: Batch, message: Message, seconds: float) -> None:
    message.due_at = max(message.due_at or batch.now, clock.after(batch.now, seconds))


def _count(batch: Batch, message: Message) -> None:
    message.counted_resends, message.signs_seen = message.counted_resends + 1, None
    if message.counted_resends < MAX_COUNTED_RESENDS:
        _wait_at_least(batch, message, COUNTED_APART_SECONDS)
        return
    if message.file:
        name_instead(batch, message, message.file, OUTCOME_UNKNOWN)
        return
    fail(batch, message, OUTCOME_UNKNOWN)
    if message.type in (MessageType.REPLY, MessageType.QUESTION):
        delivery = batch.get(DeliveryRecord, message.delivery_id)
        (part, *_) = batch.channels[message.channel_id].transport.plan(settings.NOTICES.undelivered, ())
        add_message(batch, delivery, MessageType.NOTICE, part).final = delivery.ended


def note_sent(batch: Batch, attempt: Attempt, message: Message) -> None:
    """Only words are a sign, since a platform may take reactions while it fails every message. And only a send that
    began after the trouble did.
    """
    since = batch.channels[message.channel_id].awaits_sign_since
    if since and since <= attempt.claimed_at and message.is_ordered and message.type != MessageType.CLEAR:
        channel = batch.lock_channel(message.channel_id)
        channel.awaits_sign_since, channel.signs = None, channel.signs + 1


def note_heard(batch: Batch, conversation: Conversation) -> None:
    """The person is waiting, so their message is worth one early try."""
    if batch.channels[conversation.channel_id].awaits_sign_since:
        waiting = Message.objects.filter(conversation=conversation, place__isnull=False, signs_seen__isnull=False)
        for message in batch.load(waiting):
            if message.due_at:
                message.due_at = _soonest(batch, message)


def with_a_sign() -> QuerySet[Message]:
    """The messages whose channel has sent another since their latest try."""
    signed = Q(pk__in=[])
    for pk, signs in Channel.objects.filter(name__in=settings.CHANNELS, signs__gt=0).values_list("id", "signs"):
        signed |= Q(channel=pk, signs_seen__lt=signs)
    return Message.objects.filter(signed, state=Message.State.PENDING)


@transition
def take_signs(batch: Batch, message_ids: Sequence[str]) -> list[Message]:
    waiting = [message for message in batch.lock_rows(Message, message_ids) if message.due_at]
    signed = [m for m in waiting if m.signs_seen is not None and m.signs_seen < batch.channels[m.channel_id].signs]
    for message in signed:
        message.due_at, message.signs_seen = _soonest(batch, message), None
        if message.after_sign:
            _count(batch, message)
        else:
            message.after_sign = True
    return signed


def _soonest(batch: Batch, message: Message) -> datetime:
    """A look proves nothing while the last request can still land."""
    looks = batch.channels[message.channel_id].transport.unknown_policy == "look"
    return max(batch.now, message.lands_by) if looks and message.lands_by else batch.now
