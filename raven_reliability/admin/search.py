"""Search by a real id. Only the ids of what was found are kept, so the value reaches no URL, page or table.

One value can mean several people: a sender on each channel, or a message in each conversation. Each is a match of its
own, and a list or an action takes one match at a time.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from django.db.models import Q
from django.http import HttpRequest

from outbox.ids import fingerprint
from outbox.messages.conversations import conversation_key
from outbox.models import Channel, Conversation
from outbox.operations.bulk import Rows
from raven_reliability.admin.filters import Filter
from turns.models import Turn
from turns.selections import sorted_after_reading

MOST_FOUND = 1000  # for each meaning of the value
SEARCHES_KEPT = 3


class Match(NamedTuple):
    meaning: str  # "as a sender on shop"
    ids: list[str]
    cut_short: bool


def find(model: type[Any], value: str) -> list[Match]:
    rows, age = model.objects.all(), "accepted_at" if model is Turn else "created_at"
    twin = Q(delivery=value) if model is Turn else Q(id__in=Turn.objects.filter(id=value).values("delivery"))
    if own := list(rows.filter(Q(id=value) | twin).values_list("id", flat=True)):
        return [Match("as the id of a turn or a delivery", own, False)]

    keys = [conversation_key(channel, value) for channel in Channel.objects.all()]
    column = "id" if model is Turn else "delivery"
    # Senders and message ids have no index, because it would slow every acceptance.
    found = [
        *_matches("as a sender on {channel}", Turn.objects.filter(sender=value), "accepted_at", column),
        *_matches("as a conversation on {channel}", rows.filter(conversation__in=keys), age, "id"),
        *_matches(
            "as a message id on {channel}, in the conversation {conversation}",
            Turn.objects.filter(message_id=value),
            "accepted_at",
            column,
        ),
    ]
    # A private chat often has its sender's id.
    distinct: dict[frozenset[str], Match] = {}
    for match in found:
        same = distinct.get(ids := frozenset(match.ids))
        distinct[ids] = match._replace(meaning=f"{same.meaning}, and {match.meaning}") if same else match
    return list(distinct.values())


def _matches(meaning: str, rows: Rows, age: str, column: str) -> Iterator[Match]:
    newest = list(sorted_after_reading(rows, age).values_list(column, "conversation")[: MOST_FOUND + 1])
    conversations = Conversation.objects.select_related("channel").in_bulk(
        {conversation_id for _, conversation_id in newest}
    )
    groups = defaultdict(list)
    for pk, conversation_id in newest[:MOST_FOUND]:
        if row := conversations.get(conversation_id):  # unless it has just been purged
            groups[row.channel.name, row.address if "{conversation}" in meaning else ""].append(pk)
    for (channel, address), ids in groups.items():
        yield Match(meaning.format(channel=channel, conversation=fingerprint(address)), ids, len(newest) > MOST_FOUND)


def keep(request: HttpRequest, matches: list[Match]) -> str:
    """Returns a value for `Found`. It names the search, and its match if there is only one."""
    token = secrets.token_hex(4)
    request.session["searches"] = [[token, matches], *request.session.get("searches", [])][:SEARCHES_KEPT]
    return f"{token}.0" if len(matches) == 1 else token


def recall(request: HttpRequest) -> dict[str, Match] | None:
    """The matches of the search that the URL names, each under its value for `Found`. None once it is forgotten."""
    token = request.GET.get("found", "").partition(".")[0]
    matches = dict(request.session.get("searches", [])).get(token)
    return None if matches is None else {f"{token}.{number}": Match(*each) for number, each in enumerate(matches)}


class Found(Filter):
    title = "search"
    parameter_name = "found"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        token = self.value()
        return [(token, "what was found")] if token else []

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        if not (value := self.value()):
            return queryset
        match = (recall(request) or {}).get(value)
        return queryset.filter(id__in=match.ids) if match else queryset.none()
