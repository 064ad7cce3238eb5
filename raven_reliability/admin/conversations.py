"""A conversation's page: its turns and its deliveries, in the order in which they came."""

from typing import Any, NamedTuple

from django.db.models import BigIntegerField, OuterRef, Subquery, Value
from django.db.models.functions import Coalesce

from outbox.ids import fingerprint
from outbox.models import Channel, Conversation, DeliveryRecord, Message
from raven_reliability.admin import waiting
from raven_reliability.admin.words import badge, conversation_fingerprint, link, moment, monospace, turn_badge
from turns.history import proactive
from turns.models import CONTENT, Turn, session_key

PER_PAGE = 50
# Turns and messages draw their numbers from their conversation. Times cannot order them: a commit's rows share one.
_numbers = Message.objects.filter(delivery=OuterRef("pk")).order_by("number").values("number")
FIRST_NUMBER = Coalesce(Subquery(_numbers[:1]), Value(0), output_field=BigIntegerField())


class Entry(NamedTuple):
    number: int
    delivery: DeliveryRecord
    turn: Turn | None = None


def describe(conversation: Conversation, before: str) -> dict[str, Any]:
    """`before` is the id of the first delivery on the next later page."""
    later = DeliveryRecord.objects.filter(id=before, conversation=conversation).annotate(number=FIRST_NUMBER).first()
    entries = _entries(conversation, later)
    first = waiting.first_in_queue(conversation.id)
    facts = {
        "Channel": link(Channel, conversation.channel_id, conversation.channel.name),
        "The agent's session key": monospace(session_key(conversation.id, conversation.session_from)),
        "Turns in its queue": conversation.queued_turns,
        "First in its queue": link(Turn, first and first.id),
        "Replies held": conversation.held_code,
    }
    return {
        "title": f"Conversation {conversation_fingerprint(conversation.id)}",
        "facts": facts,
        "waits": waiting.of_turn(first) if first else [],
        "rows": [_row(entry) for entry in entries[-PER_PAGE:]],
        "earlier": entries[-PER_PAGE].delivery.id if len(entries) > PER_PAGE else "",
        "is_latest": not later,
    }


def _entries(conversation: Conversation, later: Any) -> list[Entry]:
    turns = Turn.objects.filter(conversation=conversation).order_by("-number").defer(*CONTENT)
    others = proactive("conversation_id", conversation.id).annotate(number=FIRST_NUMBER).defer("context")
    if later:
        number = Turn.objects.filter(delivery=later).values_list("number", flat=True).first() or later.number
        turns = turns.filter(number__lt=number)
        others = others.filter(created_at__lte=later.created_at, number__lt=number)
    entries = [Entry(turn.number, turn.delivery, turn) for turn in turns.prefetch_related("delivery")[: PER_PAGE + 1]]
    entries += [Entry(delivery.number, delivery) for delivery in others[: PER_PAGE + 1]]
    return sorted(entries, key=lambda entry: entry.number)


def _row(entry: Entry) -> dict[str, Any]:
    delivery, turn = entry.delivery, entry.turn
    return {
        "at": moment(delivery.created_at),
        "turn": link(Turn, turn.id) if turn else "proactive",
        "state": turn_badge(turn) if turn else "",
        "sender": fingerprint(turn.sender) if turn else "",
        "delivery": link(DeliveryRecord, delivery.id, badge(delivery.state, delivery.code)),
        "merged_into": link(Turn, turn.merged_into, f"…{turn.merged_into[-8:]}") if turn and turn.merged_into else "",
    }
