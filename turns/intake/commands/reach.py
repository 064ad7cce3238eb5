"""Which turns a command can act on: its sender's in that conversation and, outside a thread, in the room's threads."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.transport import Transport
from turns.lifecycle.quoting import NO_REQUEST
from turns.models import DELETED, Turn
from turns.selections import unfinished_turns

LATELY_SECONDS = 7 * 86400
MOST_TURNS = 100  # that one command looks at or changes
LONG_COLUMNS = ("text", "prompt", "reply", "about")


@dataclass(frozen=True)
class Reach:
    conversation_id: str
    threads: frozenset[str]
    sender: str
    is_direct: bool
    transport: Transport

    @property
    def is_moderator(self) -> bool:
        return self.sender in self.transport.moderators

    def everyones(self) -> QuerySet[Turn]:
        here = Turn.objects.filter(conversation__in=[self.conversation_id, *self.threads])
        return here.exclude(phase__in=NO_REQUEST).exclude(phase=Turn.Phase.CANCELLED, reason=DELETED)

    def own(self) -> QuerySet[Turn]:
        """The latest first."""
        order = ("-accepted_at", "-number") if self.threads else ("-number",)
        return self.everyones().filter(sender=self.sender).order_by(*order)


def load(batch: Batch, turns: QuerySet[Turn], most: int = MOST_TURNS) -> list[Turn]:
    return batch.load(turns.defer(*LONG_COLUMNS)[:most])


def lately_in(room: str, now: datetime) -> QuerySet[Turn]:
    return Turn.objects.filter(room=room, accepted_at__gt=clock.after(now, -LATELY_SECONDS))


def threads_of(room: str, sender: str | None, now: datetime) -> set[str]:
    """The conversations in which a sender, or anyone, has unfinished or recent requests."""
    threads: set[str] = set()
    for turns in (unfinished_turns().filter(room=room), lately_in(room, now).exclude(phase__in=NO_REQUEST)):
        theirs = turns if sender is None else turns.filter(sender=sender)
        threads.update(theirs.order_by("-accepted_at").values_list("conversation", flat=True)[:MOST_TURNS])
    return threads
