"""All that a URL can filter by."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.http import HttpRequest

from outbox.db import clock
from outbox.models import Channel, DeliveryRecord
from outbox.operations.bulk import Rows
from turns.models import INTERRUPTED, QUESTION, Turn
from turns.selections import deliveries_in, failed_lately, sorted_after_reading, turns_in


def spans_history(model: type[Any], query: Mapping[str, Any]) -> bool:
    """Whether these filters leave in the turns that completed, or the deliveries that were delivered."""
    usual = {Turn: Turn.State.COMPLETED, DeliveryRecord: DeliveryRecord.State.DELIVERED}.get(model)
    return bool(usual) and query.keys().isdisjoint({"id", "found"}) and query.get("state") in (None, usual)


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
        if value in (QUESTION, INTERRUPTED):
            return turns_in(Turn.State.AWAITING_CONFIRMATION, rows.filter(reason=value))
        return turns_in(value, rows)


class FailedLately(Filter):
    """The turns that the overview counts as failed."""

    title, parameter_name = "failed in the last", "failed_in"

    def narrow(self, rows: Rows, value: str) -> Rows:
        lately = sorted_after_reading(rows & failed_lately(clock.now()), "accepted_at")
        return lately if value == "hour" else rows.none()


class ByDeliveryState(Filter):
    title = parameter_name = "state"

    def offered(self) -> Iterable[str]:
        return DeliveryRecord.State.values

    def narrow(self, rows: Rows, value: str) -> Rows:
        return deliveries_in(value, rows)


class ByNumericId(ById):
    def narrow(self, rows: Rows, value: str) -> Rows:
        return rows.filter(id=value) if value.isdecimal() and len(value) < 10 else rows.none()
