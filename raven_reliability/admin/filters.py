"""All that a URL can filter by. Each state is read from an index that finished rows are not in."""

from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import QuerySet
from django.db.models.functions import Coalesce
from django.http import HttpRequest

from outbox.models import Channel, DeliveryRecord, Message
from turns.models import INTERRUPTED, QUESTION, Turn
from turns.overview import failed_deliveries, unfinished_turns

Rows = QuerySet[Any]


def sorted_after_reading(rows: Rows, column: str) -> Rows:
    """Newest first, by an expression: given the bare column, a planner may walk its index through all of history."""
    return rows.order_by(Coalesce(column, column).desc(), "-id")


class Filter(admin.SimpleListFilter):
    """Without `offered`, it shows only while a link has set it: listing the values in use would read every row."""

    def offered(self) -> Iterable[str]:
        return []

    def narrow(self, rows: Rows, value: str) -> Rows:
        return rows.filter(**{str(self.parameter_name): value})

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        values = dict.fromkeys(filter(None, [*self.offered(), self.value()]))
        return [(value, value) for value in values]

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        value = self.value()
        return self.narrow(queryset, value) if value else queryset


class ById(Filter):
    title = parameter_name = "id"


class ByName(Filter):
    title = parameter_name = "name"


class ByCode(Filter):
    title = parameter_name = "code"


class ByReason(Filter):
    title = parameter_name = "reason"


class ByAgent(Filter):
    title = parameter_name = "agent"

    def offered(self) -> Iterable[str]:
        return list(settings.AGENTS)


class ByChannel(Filter):
    title = parameter_name = "channel"

    def offered(self) -> Iterable[str]:
        return list(settings.CHANNELS)

    def narrow(self, rows: Rows, value: str) -> Rows:
        channel = Channel.objects.filter(name=value).first()
        return rows.filter(channel=channel) if channel else rows.none()


class ByTurnState(Filter):
    title = parameter_name = "state"

    def offered(self) -> Iterable[str]:
        return ["accepted", "running", QUESTION, INTERRUPTED, "completed", "failed", "cancelled"]

    def narrow(self, rows: Rows, value: str) -> Rows:
        if value in (Turn.State.COMPLETED, Turn.State.FAILED, Turn.State.CANCELLED):
            return rows.filter(state=value)
        rows = sorted_after_reading(rows & unfinished_turns(), "accepted_at")
        if value in (QUESTION, INTERRUPTED):
            return rows.filter(state=Turn.State.AWAITING_CONFIRMATION, reason=value)
        return rows.filter(state=value)


class ByDeliveryState(Filter):
    title = parameter_name = "state"

    def offered(self) -> Iterable[str]:
        return DeliveryRecord.State.values

    def narrow(self, rows: Rows, value: str) -> Rows:
        rows = rows.filter(state=value)
        match value:
            case "delivered":
                return rows
            case "cancelled":
                return rows.filter(abandoned=True)
            case "failed":
                return (rows & failed_deliveries()).order_by("-failed_at", "-id")
            case "pending":
                rows = rows.filter(id__in=Message.objects.filter(queued_at__isnull=False).values("delivery_id"))
            case _:
                rows = rows.filter(id__in=unfinished_turns().values("delivery_id"))
        return sorted_after_reading(rows, "created_at")


class ByNumericId(ById):
    def narrow(self, rows: Rows, value: str) -> Rows:
        return rows.filter(id=value) if value.isdecimal() and len(value) < 10 else rows.none()
