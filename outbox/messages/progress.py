"""Indicators: the reaction and the placeholder, or typing, that show a sender that work is under way."""

from django.conf import settings

from outbox.db import clock, queries
from outbox.db.batch import Batch
from outbox.messages.adding import add_message
from outbox.models import Conversation, DeliveryRecord, Message
from outbox.transport import MessageType, Part

Showing = Message.Showing

MOST_SHOWN_WAITING = 10
CLAIM_SECONDS = 0.5  # two looks of an idle worker


def show_progress(
    batch: Batch, delivery: DeliveryRecord, ahead: int = 0, *, put_off: bool = False, shares_a_run: bool = False
) -> None:
    """Record the indicators now, before they are placed, so that a crash can never strand one.

    A chat shows them only for the first few of those who wait in a conversation, and typing only for the first. A
    message that will share a run needs no placeholder of its own. The others get theirs when their work begins.
    """
    transport = batch.channels[delivery.channel_id].transport
    crowded = transport.reacts and ahead >= MOST_SHOWN_WAITING
    no_placeholder = ahead > 0 if transport.progress_repeat_seconds else crowded or shares_a_run
    if transport.reacts and crowded == put_off:
        _add(batch, delivery, MessageType.REACTION, {}, 0)
    if (seconds := transport.placeholder_after_seconds) is None or no_placeholder != put_off:
        return
    if not transport.drafts or put_off:
        add_placeholder(batch, delivery, settings.NOTICES.working, seconds)
    else:  # it must not say "waiting" of a turn that is just about to be claimed
        seconds = max(seconds, transport.merge_within_seconds + CLAIM_SECONDS)
        add_placeholder(batch, delivery, settings.NOTICES.behind if ahead else settings.NOTICES.waiting, seconds)


def add_placeholder(batch: Batch, delivery: DeliveryRecord, words: str, after_seconds: float) -> Message:
    (part, *_) = batch.channels[delivery.channel_id].transport.plan(words, ())
    return _add(batch, delivery, MessageType.PROGRESS, part, after_seconds)


def _add(batch: Batch, delivery: DeliveryRecord, type: MessageType, part: Part, after_seconds: float) -> Message:
    indicator = add_message(batch, delivery, type, part)
    indicator.showing, indicator.due_at = Showing.LIVE, clock.after(batch.now, after_seconds)
    delivery.has_indicators = True
    return indicator


def withdraw_progress(batch: Batch, delivery: DeliveryRecord) -> None:
    """Every indicator so far has to go. Those of a later run or answer will have higher numbers."""
    if delivery.has_indicators:
        delivery.withdrawn_through = batch.get(Conversation, delivery.conversation_id).last_number


def withdrawn_indicators(batch: Batch, deliveries: list[DeliveryRecord]) -> list[Message]:
    """The indicators that are no longer wanted and have not been dealt with."""
    cutoffs = {delivery.id: delivery.withdrawn_through for delivery in deliveries if delivery.withdrawn_through}
    if not cutoffs:
        return []
    batch.load(queries.SHOWING_INDICATORS(delivery_ids=list(cutoffs)))
    indicators = [message for message in batch.held(Message) if message.showing in (Showing.LIVE, Showing.TAKEN)]
    return [indicator for indicator in indicators if indicator.number <= cutoffs.get(indicator.delivery_id, 0)]
