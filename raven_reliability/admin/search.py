"""Search by a real id. Only the ids of what was found are kept, so the value reaches no URL, page or table."""

import secrets
from typing import Any

from django.db.models import Q
from django.http import HttpRequest

from outbox.bulk import Rows
from outbox.conversations import conversation_id
from outbox.models import Channel, DeliveryRecord
from raven_reliability.admin.filters import Filter
from turns.models import Turn
from turns.selections import sorted_after_reading

MOST_FOUND = 1000
SEARCHES_KEPT = 3


def find(model: type[Any], value: str) -> list[str]:
    def newest(rows: Rows, column: str = "id") -> list[str]:
        return list(sorted_after_reading(rows, "accepted_at").values_list(column, flat=True)[:MOST_FOUND])

    column = "id" if model is Turn else "delivery_id"
    if ours := newest(Turn.objects.filter(Q(id=value) | Q(delivery_id=value)), column):
        return ours
    # No index has a sender or a bare message id: every acceptance would pay for it.
    lanes = [conversation_id(channel, value) for channel in Channel.objects.all()]
    found = newest(Turn.objects.filter(Q(conversation__in=lanes) | Q(sender=value) | Q(message_id=value)), column)
    if model is Turn:
        return found
    proactive = DeliveryRecord.objects.filter(Q(id=value) | Q(conversation__in=lanes), turn_id=None)
    return [*found, *sorted_after_reading(proactive, "created_at").values_list("id", flat=True)[:MOST_FOUND]]


def keep(request: HttpRequest, ids: list[str]) -> str:
    token = secrets.token_hex(4)
    request.session["found"] = [[token, ids], *request.session.get("found", [])][:SEARCHES_KEPT]
    return token


class Found(Filter):
    title = "search"
    parameter_name = "found"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        token = self.value()
        return [(token, "what was found")] if token else []

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        if not self.value():
            return queryset
        return queryset.filter(id__in=dict(request.session.get("found", [])).get(self.value(), []))
