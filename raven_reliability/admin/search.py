"""Search by a real id or by a fingerprint. The URL holds the value, sealed, so each load of it searches anew.

One value can mean several people: a sender on each channel, or a message in each conversation. Each is a match of its
own, and a list or an action takes one match at a time.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from django.db.models import Q
from django.http import HttpRequest

from outbox.ids import digest, digest_behind, short_digest
from outbox.messages.conversations import conversation_key
from outbox.models import Channel, Conversation
from outbox.operations.bulk import Rows
from raven_reliability.admin.filters import Filter
from raven_reliability.admin.sealing import seal, unseal
from raven_reliability.admin.words import conversation_fingerprint
from turns.history import newest_in_conversation, newest_with
from turns.models import Turn
from turns.selections import sorted_after_reading

MOST_FOUND = 1000  # for each meaning of the value


class Match(NamedTuple):
    keys: list[str]  # each names it in a URL, and stays the same as messages arrive
    meaning: str  # "as a sender on shop"
    ids: list[str]
    cut_short: bool = False


def find(model: type[Any], value: str) -> list[Match]:
    twin = {"delivery": value} if model is Turn else {"id__in": Turn.objects.filter(id=value).values("delivery")}
    if own := model.objects.filter(id=value).values_list("id") or model.objects.filter(**twin).values_list("id"):
        return [Match(["id"], "as the id of a turn or a delivery", [pk for (pk,) in own])]

    channels = Channel.objects.in_bulk()
    keys = [conversation_key(channel, value) for channel in channels.values()]
    senders, messages = Turn.objects.filter(sender=value), Turn.objects.filter(message_id=value)
    found = [
        *_senders(model, "as", senders, short_digest(value), channels),
        *_conversations(model, "as", Q(id__in=keys), channels),
        *_messages(model, "as", messages, short_digest(value), channels),
    ]
    if short := digest_behind(value):
        how = "as the fingerprint of"
        found += [
            *_senders(model, how, Turn.objects.all(), short, channels),
            *_conversations(model, how, Q(id__range=(short, short + "f" * 16)), channels),
            *_messages(model, how, Turn.objects.all(), short, channels),
        ]
    # A private chat often has its sender's id.
    distinct: dict[frozenset[str], Match] = {}
    for match in found:
        if same := distinct.get(ids := frozenset(match.ids)):
            match = match._replace(keys=same.keys + match.keys, meaning=f"{same.meaning}, and {match.meaning}")
        distinct[ids] = match
    return list(distinct.values())


def _senders(model: type[Any], how: str, turns: Rows, short: str, channels: dict[int, Channel]) -> Iterator[Match]:
    groups, cut_short = _grouped(model, newest_with(turns, "sender_digest", short, MOST_FOUND + 1), "sender")
    for (channel, sender), ids in groups.items():
        yield Match([_key("sender", channel, sender)], f"{how} a sender on {channels[channel]}", ids, cut_short)


def _messages(model: type[Any], how: str, turns: Rows, short: str, channels: dict[int, Channel]) -> Iterator[Match]:
    newest = newest_with(turns, "message_digest", short, MOST_FOUND + 1)
    groups, cut_short = _grouped(model, newest, "conversation")
    for (channel, conversation), ids in groups.items():
        where = f"on {channels[channel]}, in the conversation {conversation_fingerprint(conversation)}"
        yield from (Match([_key("message", pk)], f"{how} a message id {where}", [pk], cut_short) for pk in ids)


def _conversations(model: type[Any], how: str, which: Q, channels: dict[int, Channel]) -> Iterator[Match]:
    for pk, channel in Conversation.objects.filter(which).order_by("channel").values_list("id", "channel"):
        if ids := newest_in_conversation(model, pk, MOST_FOUND + 1):
            meaning = f"{how} a conversation on {channels[channel]}"
            yield Match([_key("conversation", pk)], meaning, ids[:MOST_FOUND], len(ids) > MOST_FOUND)


def _grouped(model: type[Any], newest: Rows, column: str) -> tuple[dict[tuple[int, str], list[str]], bool]:
    rows, groups = list(newest.values_list("id" if model is Turn else "delivery", "channel", column)), defaultdict(list)
    for pk, channel, value in rows[:MOST_FOUND]:
        groups[channel, value].append(pk)
    return groups, len(rows) > MOST_FOUND


def _key(*parts: object) -> str:
    return seal(digest(*parts))


def begin(model: type[Any], value: str) -> str:
    """Returns a value for `Found`. It names the only match too, which stays chosen if others appear later."""
    matches = find(model, value)
    return f"{seal(value)}.{matches[0].keys[0]}" if len(matches) == 1 else seal(value)


class Found(Filter):
    title = "search"
    parameter_name = "found"

    def __init__(self, request: HttpRequest, params: Any, model: type[Any], model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.token, _, self.key = (self.value() or "").partition(".")
        value = unseal(self.token)
        self.is_readable = value is not None
        self.matches = find(model, value) if value else []
        if self.key:
            self.chosen = next((match for match in self.matches if self.key in match.keys), None)
        else:
            self.chosen = self.matches[0] if len(self.matches) == 1 else None

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        token = self.value()
        return [(token, "what was found")] if token else []

    def narrow(self, rows: Rows, value: str) -> Rows:
        age = "accepted_at" if rows.model is Turn else "created_at"
        return sorted_after_reading(rows.filter(id__in=self.chosen.ids if self.chosen else []), age)
