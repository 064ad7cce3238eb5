"""Put a message in the outbox, and take it out."""

from datetime import datetime
from typing import Any

from outbox.db.batch import Batch
from outbox.models import Conversation, DeliveryRecord, Message
from outbox.transport import MessageType

SUPERSEDED = "superseded"


def add_message(batch: Batch, delivery: DeliveryRecord, type: MessageType, **fields: Any) -> Message:
    number = batch.get(Conversation, delivery.conversation_id).next_number()
    message = batch.add(
        Message,
        delivery_id=delivery.id,
        channel_id=delivery.channel_id,
        conversation_id=delivery.conversation_id,
        type=type,
        number=number,
        created_at=batch.now,
        queued_at=batch.now,
        **fields,
    )
    message.place = number if message.is_speech else None
    return message


def add_cleanup(batch: Batch, mark: Message, receipt: Any, due_at: datetime) -> None:
    """Each cleanup keeps the receipt that it removes, since a late try can place the same mark a second time."""
    delivery = batch.get(DeliveryRecord, mark.delivery_id)
    add_message(batch, delivery, MessageType.CLEANUP, target_id=mark.id, part={"receipt": receipt}, due_at=due_at)


def close_message(message: Message, state: Message.State, code: str = "") -> None:
    message.state, message.code = state, code
    message.place = message.due_at = message.queued_at = message.signs_seen = None
    message.counted_resends, message.after_sign = 0, False


def supersede(message: Message) -> None:
    """It is out of date. If it is in flight, that try is its last."""
    if message.state == Message.State.SENDING:
        message.code = SUPERSEDED
    elif message.state != Message.State.SENT:
        close_message(message, Message.State.CANCELLED, SUPERSEDED)


def post_anew(message: Message) -> None:
    """Give up editing it into its placeholder. As a post it has never been tried, whatever became of the edits."""
    message.target_id, message.unknowns, message.first_tried_at = None, 0, None
