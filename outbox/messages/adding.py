"""Put a message in the outbox."""

from datetime import datetime
from typing import Any

from outbox.db.batch import Batch
from outbox.models import Conversation, DeliveryRecord, Message
from outbox.transport import ORDERED, MessageType, Part


def add_message(batch: Batch, delivery: DeliveryRecord, type: MessageType, part: Part) -> Message:
    """An ordered message joins the end of its queue. Any other needs a `due_at` from the caller."""
    number = batch.get(Conversation, delivery.conversation_id).next_number()
    message = Message(
        delivery_id=delivery.id,
        channel_id=delivery.channel_id,
        conversation_id=delivery.conversation_id,
        type=type,
        part=part,
        size=len(part.get("text", "")),
        number=number,
        place=number if type in ORDERED else None,
        created_at=batch.now,
        queued_at=batch.now,
    )
    return batch.add(message)


def add_cleanup(batch: Batch, indicator: Message, receipt: Any, due_at: datetime) -> None:
    """Each cleanup keeps the receipt that it removes, since a late try can place the same indicator a second time."""
    delivery = batch.get(DeliveryRecord, indicator.delivery_id)
    cleanup = add_message(batch, delivery, MessageType.CLEANUP, {"receipt": receipt})
    cleanup.target_id, cleanup.due_at = indicator.id, due_at
