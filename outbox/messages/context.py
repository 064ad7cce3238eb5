"""Change a delivery's context, which only its channel can read."""

from typing import Any

from outbox.base.content import check_json
from outbox.base.errors import TooLarge
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.messages.deliveries import lock_delivery
from outbox.models import DeliveryRecord


def merge_context(delivery: DeliveryRecord, changes: dict[str, Any]) -> None:
    if delivery.erased:  # nothing would erase it a second time
        return
    try:
        delivery.context = check_json(delivery.context | changes)
    except ValueError as error:
        raise TooLarge(f"context: once merged, it {error}") from None


@transition
def amend_context(batch: Batch, delivery_id: str, changes: dict[str, Any]) -> DeliveryRecord:
    delivery = lock_delivery(batch, delivery_id)
    merge_context(delivery, changes)
    return delivery
