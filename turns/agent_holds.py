"""Keep the turns of an agent that refuses everyone, as a held channel keeps its messages."""

from collections.abc import Sequence
from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet

from outbox.batch import Batch, transition
from turns import endings
from turns.lanes import lock_turns
from turns.models import AgentHold, Turn


def hold(batch: Batch, agent: str, code: str) -> None:
    _, new = AgentHold.objects.update_or_create(
        id=agent, defaults={"code": code}, create_defaults={"code": code, "held_at": batch.now}
    )
    if new:
        batch.note("agent.held", agent=agent, code=code)


def is_held(agent: str) -> bool:
    return AgentHold.objects.filter(id=agent).exists()


@transition
def release(batch: Batch, agent: str, held_at: datetime) -> None:
    """A probe speaks only for the hold that it was made under."""
    if AgentHold.objects.filter(id=agent, held_at=held_at).delete()[0]:
        batch.note("agent.released", agent=agent)


def turns_to_tell() -> QuerySet[Turn]:
    """The first waiting turn of each conversation: one notice speaks for those behind it."""
    held = list(AgentHold.objects.filter(id__in=settings.AGENTS).values_list("id", flat=True))
    return Turn.objects.filter(agent__in=held, due_at__isnull=False, told_of_hold=False)


@transition
def tell(batch: Batch, turn_ids: Sequence[str]) -> list[Turn]:
    untold = [turn for turn in lock_turns(batch, turn_ids) if turn.due_at and not turn.told_of_hold]
    for turn in untold:
        turn.told_of_hold = True
        endings.tell(batch, turn, settings.NOTICES.agent_held, final=False)
    return untold
