"""What an operator can do to a delivery."""

from collections.abc import Sequence

from outbox.base.errors import WrongState
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.messages.conversations import channel_named
from outbox.messages.deliveries import lock_delivery, touch
from outbox.messages.progress import withdraw_progress
from outbox.messages.states import move, post_anew, queue_again
from outbox.models import Conversation, DeliveryRecord, Message, PauseRecord

State = DeliveryRecord.State


@transition
def redeliver(batch: Batch, delivery_id: str) -> DeliveryRecord:
    """Queue again, at the queue's tail, what a failed delivery failed to send, or what a withdrawn one still owed."""
    return queue_unsent(batch, lock_delivery(batch, delivery_id))


def queue_unsent(batch: Batch, delivery: DeliveryRecord) -> DeliveryRecord:
    """`redeliver`, for a caller that holds the lock."""
    if delivery.erased:
        raise WrongState("the delivery's text is past retention, and has been erased")
    if delivery.state not in (State.FAILED, State.CANCELLED):
        raise WrongState(f"the delivery is {delivery.state}; only a failed or cancelled one can be sent again")
    conversation = batch.get(Conversation, delivery.conversation_id)
    for message in batch.load(Message.objects.filter(delivery=delivery).order_by("number")):
        withdrawn = message.state == Message.State.WITHDRAWN and delivery.state == State.CANCELLED
        if message.is_indicator or not (message.state == Message.State.FAILED or withdrawn):
            continue
        queue_again(message, batch.now, None if message.is_ordered else batch.now)
        if message.is_ordered:
            if message.target_id:  # its placeholder has been deleted
                post_anew(message)
            # It keeps "may have been sent", with a fresh count of resends.
            message.place, message.unknowns = conversation.next_number(), min(message.unknowns, 1)
    delivery.abandoned, delivery.settled_at = False, None
    touch(batch, delivery.id)
    return delivery


@transition
def restore_order(batch: Batch, delivery_ids: Sequence[str]) -> None:
    """Put messages in their first order, in the commit that redelivers them: one reply can lie within another."""
    queued = Message.objects.filter(delivery__in=delivery_ids, place__isnull=False)
    batch.lock(set(queued.values_list("conversation", flat=True)))
    for message in batch.load(queued.order_by("number").defer("part")):
        message.place, message.due_at = batch.get(Conversation, message.conversation_id).next_number(), None
        touch(batch, message.delivery_id)


@transition
def cancel_delivery(batch: Batch, delivery_id: str) -> DeliveryRecord:
    """Stop owing what is queued or failed. Its indicators are still cleaned up."""
    delivery = lock_delivery(batch, delivery_id)
    if delivery.state not in (State.PENDING, State.FAILED):
        raise WrongState(f"the delivery is {delivery.state}; only a pending or failed one can be cancelled")
    unsent = Message.objects.filter(delivery=delivery, state__in=[Message.State.PENDING, Message.State.FAILED])
    for message in batch.load(unsent):
        if message.is_ordered or message.state == Message.State.FAILED:
            move(message, Message.State.WITHDRAWN)
    delivery.abandoned = True
    withdraw_progress(batch, delivery)
    touch(batch, delivery.id)
    return delivery


@transition
def set_paused(batch: Batch, name: str, paused: bool, by_command: bool = False) -> None:
    """A paused channel goes on accepting, but none of its turns or messages is claimed."""
    channel = batch.lock_channel(channel_named(batch, name).id)
    if channel.paused == paused:
        raise WrongState("it is already paused" if paused else "it is not paused")
    channel.paused = paused
    PauseRecord.objects.create(channel_id=channel.id, paused=paused, by_command=by_command, at=batch.now)
    batch.note("channel.paused" if paused else "channel.resumed", channel=name)
