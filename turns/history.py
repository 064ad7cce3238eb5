"""The newest rows of a sender, a message id, a conversation or a channel, however many rows are stored.

Accepting a turn writes none of the indexes that these read: a turn enters them once, when it loses its deadline.
Until then it is found among the unfinished turns.
"""

from collections.abc import Iterator
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from outbox.models import Channel, DeliveryRecord
from turns.models import Turn
from turns.selections import sorted_after_reading, unfinished_turns

Rows = QuerySet[Any]


def newest_with(turns: QuerySet[Turn], column: str, value: str, limit: int) -> QuerySet[Turn]:
    """`column` is `sender_digest` or `message_digest`. One statement, so that no turn slips between the two halves."""
    halves = (_unfinished(turns.filter(**{column: value})), _ended(turns, column, value))
    first, second = (Turn.objects.filter(id__in=half.values("id")[:limit]).values("id") for half in halves)
    return sorted_after_reading(Turn.objects.filter(id__in=first.union(second, all=True)), "accepted_at")[:limit]


def newest_in_conversation(model: type[Any], conversation_id: str, limit: int) -> list[str]:
    """The ids of its turns, or of its deliveries."""
    turns = Turn.objects.filter(conversation=conversation_id).order_by("-number")
    return _merged(model, [turns], proactive("conversation_id", conversation_id), limit)


def newest_on(model: type[Any], channel: str, agent: str, only_done: bool, limit: int) -> list[str]:
    """The ids of turns or of deliveries. A blank name means any. `only_done` keeps the completed, or the delivered."""
    channel_ids = list(Channel.objects.filter(**{"name": channel} if channel else {}).values_list("id", flat=True))
    if not channel_ids:
        return []
    turns, others = Turn.objects.all(), proactive("channel_id", channel_ids[0])
    if only_done:
        delivered = Exists(DeliveryRecord.objects.filter(id=OuterRef("delivery"), state="delivered"))
        turns = turns.filter(state="completed") if model is Turn else turns.filter(delivered)
        others = others.filter(state="delivered")
    parts = [_unfinished(turns.filter(channel__in=channel_ids, **{"agent": agent} if agent else {}))]
    for pk in channel_ids:
        parts += [_ended(turns.filter(channel=pk), "agent", name) for name in ([agent] if agent else _agents_of(pk))]
    return _merged(model, parts, others, limit)


def proactive(column: str, value: object) -> QuerySet[DeliveryRecord]:
    """The deliveries that have no turn, of a `channel_id` or a `conversation_id`, newest first."""
    return _along_index(DeliveryRecord.objects.filter(turn_id=None), column, value, "created_at")


def _unfinished(turns: QuerySet[Turn]) -> Rows:
    return sorted_after_reading(turns & unfinished_turns(), "accepted_at")


def _ended(turns: QuerySet[Turn], column: str, value: str) -> Rows:
    return _along_index(turns.filter(deadline_at=None), column, value, "accepted_at")


def _along_index(rows: Rows, column: str, value: object, age: str) -> Rows:
    """A range of one value. Given `=`, PostgreSQL may expect to meet a common value soon, and walk all rows by age."""
    return rows.filter(**{f"{column}__gte": value, f"{column}__lte": value}).order_by(f"-{column}", f"-{age}", "-id")


def _agents_of(channel_id: int) -> Iterator[str]:
    """Every agent that a channel has had, by one step through the index for each."""
    ended = Turn.objects.filter(channel=channel_id, deadline_at=None).order_by("agent", "accepted_at")
    name: str | None = ""
    while name := ended.filter(agent__gt=name).values_list("agent", flat=True).first():
        yield name


def _merged(model: type[Any], turns: list[Rows], without_turn: Rows, limit: int) -> list[str]:
    parts = [part.values_list("accepted_at", "id", "id" if model is Turn else "delivery") for part in turns]
    if model is not Turn:
        parts.append(without_turn.values_list("created_at", "id", "id"))
    rows = {row for part in parts for row in part[:limit]}  # a turn that ends meanwhile is in two parts
    return [pk for _, _, pk in sorted(rows, reverse=True)[:limit]]
