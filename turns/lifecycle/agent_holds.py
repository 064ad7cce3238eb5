"""Keep the turns of an agent that refuses everyone, as a held channel keeps its messages."""

from collections.abc import Sequence
from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet

from outbox.db.batch import Batch
from outbox.db.transitions import transition
from turns.lifecycle import endings
from turns.lifecycle.locking import lock_turns
from turns.lifecycle.states import Phase, move
from turns.models import AgentHold, Turn


def hold(batch: Batch, agent: str, code: str) -> None:
    _, new = AgentHold.objects.update_or_create(
        id=agent, defaults={"code": code}, create_defaults={"code": code, "held_at": batch.now}
    )
    if new:
        batch.note("agent.held", agent=agent, code=code)


@transition
def release(batch: Batch, agent: str, held_at: datetime) -> None:
    """A probe speaks only for the hold that it was made under."""
    if AgentHold.objects.filter(id=agent, held_at=held_at).delete()[0]:
        batch.note("agent.released", agent=agent)


def turns_to_hold() -> QuerySet[Turn]:
    """The first waiting turn of each conversation: one notice speaks for those behind it."""
    return Turn.objects.filter(agent__in=_held_agents(), due_at__isnull=False)


def turns_to_release() -> QuerySet[Turn]:
    return Turn.objects.filter(phase=Phase.HELD, agent__in=settings.AGENTS.keys() - _held_agents())


def _held_agents() -> set[str]:
    return settings.AGENTS.keys() & set(AgentHold.objects.values_list("id", flat=True))


@transition
def hold_turns(batch: Batch, turn_ids: Sequence[str]) -> list[Turn]:
    """Each then waits like a turn that was never claimed, which may be for far longer than a run may take."""
    due = [turn for turn in lock_turns(batch, turn_ids) if turn.due_at]
    for turn in due:
        move(batch, turn, Phase.HELD, turn.reason)
        if not turn.told_of_hold:
            turn.told_of_hold = True
            endings.tell(batch, turn, settings.NOTICES.agent_held, final=False)
    return due


@transition
def release_turns(batch: Batch, turn_ids: Sequence[str]) -> list[Turn]:
    held = [turn for turn in lock_turns(batch, turn_ids) if turn.phase == Phase.HELD]
    for turn in held:
        move(batch, turn, Phase.QUEUED, turn.reason)
    return held
