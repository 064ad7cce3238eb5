"""Rows by state, newest first. Each state but the usual ending is read from an index that history is not in."""

from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from outbox.db import clock
from outbox.models import DeliveryRecord, Message
from turns.models import Turn

ALWAYS = (datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC))
LATELY_SECONDS = 3600


def unfinished_turns() -> QuerySet[Turn]:
    # A range on the indexed column, because a planner with a million rows does not trust IS NOT NULL to be rare.
    return Turn.objects.filter(deadline_at__range=ALWAYS)


def failed_deliveries() -> QuerySet[DeliveryRecord]:
    return DeliveryRecord.objects.filter(failed_at__range=ALWAYS)


def failed_lately(now: datetime) -> QuerySet[Turn]:
    """By when they failed, which may be a day after they were accepted."""
    return Turn.objects.filter(state=Turn.State.FAILED, ended_at__range=(clock.after(now, -LATELY_SECONDS), ALWAYS[1]))


def sorted_after_reading(rows: QuerySet[Any], column: str) -> QuerySet[Any]:
    """Newest first, by an expression: given the bare column, a planner may walk its index through all of history."""
    return rows.order_by(Coalesce(column, column).desc(), "-id")


def turns_in(state: str, turns: QuerySet[Turn]) -> QuerySet[Turn]:
    turns = turns.filter(state=state)
    if state in (Turn.State.COMPLETED, Turn.State.FAILED, Turn.State.CANCELLED):
        return turns
    return sorted_after_reading(turns & unfinished_turns(), "accepted_at")


def out_of_the_ordinary(model: type[Any], *, ended_too: bool) -> QuerySet[Any]:
    """The ids of unfinished turns, or of pending and failed deliveries. `ended_too` adds those that ended badly."""
    parts: list[QuerySet[Any]]
    if model is Turn:
        parts = [
            unfinished_turns(),
            *(Turn.objects.filter(state=state) for state in ["failed", "cancelled"] * ended_too),
        ]
    else:
        parts = [
            deliveries_in(state, model.objects.all()) for state in ["pending", "failed"] + ["cancelled"] * ended_too
        ]
    first, *others = (part.order_by().values("id") for part in parts)
    return first.union(*others, all=True)


def deliveries_in(state: str, deliveries: QuerySet[DeliveryRecord]) -> QuerySet[DeliveryRecord]:
    deliveries = deliveries.filter(state=state)
    match state:
        case "delivered":
            return deliveries
        case "cancelled":
            return deliveries.filter(abandoned=True)
        case "failed":
            return (deliveries & failed_deliveries()).order_by("-failed_at", "-id")
        case "pending":
            deliveries = deliveries.filter(id__in=Message.objects.filter(queued_at__isnull=False).values("delivery_id"))
        case _:
            deliveries = deliveries.filter(id__in=unfinished_turns().values("delivery_id"))
    return sorted_after_reading(deliveries, "created_at")
