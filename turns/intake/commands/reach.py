"""Which turns a command can act on: its sender's in that conversation and, outside a thread, in the room's threads."""

from dataclasses import dataclass
from datetime import datetime

from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.transport import Transport
from turns.lifecycle.quoting import NO_REQUEST
from turns.models import DELETED, Turn

LATELY_SECONDS = 7 * 86400
LOOK_BACK_TURNS = 500  # of those that have ended, in a conversation and in its room
ONLY_HERE = ("new", "help")  # they reach no other thread
MOST_TURNS = 100  # that one command looks at or changes
LONG_COLUMNS = ("text", "prompt", "reply", "about")


@dataclass(frozen=True)
class Reach:
    conversation_id: str
    room: str | None
    threads: frozenset[str]
    sender: str
    is_direct: bool
    transport: Transport
    is_paused: bool

    @property
    def is_moderator(self) -> bool:
        return self.sender in self.transport.moderators

    def everyones(self) -> QuerySet[Turn]:
        reached = Turn.objects.filter(conversation__in=[self.conversation_id, *self.threads])
        latest = [_latest(Turn.objects.filter(conversation=self.conversation_id), "-number")]
        if self.threads:  # by an expression, so that no planner starts from the threads' whole history
            in_room = _latest(Turn.objects.filter(room=self.room), "-accepted_at")
            latest.append(in_room.alias(its=Coalesce("conversation", "conversation")).filter(its__in=self.threads))
        here = _any_of(reached.filter(place__isnull=False), reached.filter(phase=Turn.Phase.INTERRUPTED), *latest)
        return here.exclude(phase__in=NO_REQUEST).exclude(phase=Turn.Phase.CANCELLED, reason=DELETED)

    def own(self) -> QuerySet[Turn]:
        """The latest first."""
        order = ("-accepted_at", "-number") if self.threads else ("-number",)
        return self.everyones().filter(sender=self.sender).order_by(*order)


def load(batch: Batch, turns: QuerySet[Turn], most: int = MOST_TURNS) -> list[Turn]:
    return batch.load(turns.defer(*LONG_COLUMNS)[:most])


def of_note_in(room: str, now: datetime) -> QuerySet[Turn]:
    """A room's unfinished and recent turns."""
    lately = Turn.objects.filter(room=room, accepted_at__gt=clock.after(now, -LATELY_SECONDS))
    return _any_of(_unfinished_in(room), _latest(lately, "-accepted_at"))


def threads_for(command: str, room: str, sender: str | None, now: datetime) -> set[str]:
    """The conversations in which a sender, or anyone, has requests that the command may be about."""
    threads: set[str] = set()
    recent = [] if command == "stop" else [of_note_in(room, now).exclude(phase__in=NO_REQUEST)]
    for turns in (_any_of(_unfinished_in(room)), *recent):
        theirs = turns if sender is None else turns.filter(sender=sender)
        threads.update(theirs.order_by("-accepted_at").values_list("conversation", flat=True)[:MOST_TURNS])
    return threads


def _unfinished_in(room: str) -> QuerySet[Turn]:
    return Turn.objects.filter(room=room, deadline_at__isnull=False)


def _latest(turns: QuerySet[Turn], order: str) -> QuerySet[Turn]:
    return Turn.objects.filter(id__in=turns.order_by(order).values("id")[:LOOK_BACK_TURNS])


def _any_of(first: QuerySet[Turn], *others: QuerySet[Turn]) -> QuerySet[Turn]:
    """Each is read from its own index. Given their conditions together, a planner walks through all of history."""
    return Turn.objects.filter(id__in=first.values("id").union(*(one.values("id") for one in others), all=True))
