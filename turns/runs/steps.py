"""Begin and end a run's steps, so that a rerun repeats none that has ended."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from outbox.base.errors import Fenced, KeyReused, Refused, TooLarge, WrongState
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.isolation import within_size
from outbox.ids import digest
from turns.lifecycle import endings, questions
from turns.lifecycle.journal import journal_of
from turns.lifecycle.leases import close_lease
from turns.lifecycle.states import IN_QUEUE
from turns.models import Journal, Lease, Step, Turn
from turns.runners.verbs import AnyVerb, BeginStep, EndStep, StepStatus, Taken

MOST_STEPS = 10_000
CATCH_UP_SECONDS = 2  # for the other branches of a replay, which only have to fetch stored results
DEPARTED, IN_DOUBT = "departed", "in_doubt"
REUSED = "key: this lease has already used it for a step"


class TooEarly(StepStatus):
    """Another branch of the replay may yet pass the steps that this one has left out."""


async def once_not_early(ask: Callable[[], Awaitable[Any]]) -> Any:
    while isinstance(answer := await ask(), TooEarly):
        await asyncio.sleep(0.02)
    return answer


def fetch(batch: Batch, calls: Sequence[tuple[Turn | None, AnyVerb]]) -> int:
    """Read what `begin` and `end` need. Returns how many of the calls fit in one batch, with their stored results."""
    keys = {
        place: (turn.id, verb.key)
        for place, (turn, verb) in enumerate(calls)
        if turn and turn.has_journal and isinstance(verb, BeginStep | EndStep)
    }
    batch.fetch(Journal, [turn_id for turn_id, _ in keys.values()])
    fitting = within_size(keys, lambda place: batch.get(Journal, keys[place][0]).longest)
    batch.fetch(Step, [digest(*keys.pop(place)) for place in fitting])
    return min(keys, default=len(calls))


def begin(batch: Batch, lease: Lease, turn: Turn, verb: BeginStep) -> StepStatus | Refused:
    journal = journal_of(batch, turn) or _open_journal(batch, lease, turn)
    step = batch.peek(Step, digest(turn.id, verb.key))
    if not (journal.trusted or verb.safe):
        return _park(batch, lease, turn, DEPARTED, "steps have taken effect that followed from another answer")
    if step and step.ended_at:
        return _pass(batch, lease, turn, journal, step)
    if step and step.lease_id == lease.id:  # the same call again
        return StepStatus(id=lease.id, done=False) if step.safe == verb.safe else KeyReused(REUSED)
    if step and not step.safe:
        if step.run == turn.runs and not turn.replay_safe:
            return _park(batch, lease, turn, IN_DOUBT, "this step may have taken effect; only a retry repeats it")
    elif journal.behind and not verb.safe and not turn.started and not turn.replay_safe:
        assert journal.passed_at
        if journal.overlaps and journal.passed_at <= batch.now < clock.after(journal.passed_at, CATCH_UP_SECONDS):
            return TooEarly(id=lease.id, done=False)
        journal.trusted = False
        return _park(batch, lease, turn, DEPARTED, "the replay has left out steps that had ended")
    if not step and journal.steps >= MOST_STEPS:
        return TooLarge(f"key: a turn may have {MOST_STEPS:,} steps at most")
    step = step or _add_step(batch, turn, journal, verb.key)
    step.name, step.safe, step.lease_id, step.begun_at = verb.name or "", verb.safe, lease.id, batch.now
    step.run, step.part = turn.runs, None if turn.started else turn.answers
    step.answers_digest = turn.answers_digest
    journal.overlaps |= journal.running > 0
    journal.running, journal.reached = journal.running + 1, max(journal.reached, step.number)
    turn.open_steps += not verb.safe
    return StepStatus(id=lease.id, done=False)


def end(batch: Batch, lease: Lease, turn: Turn, verb: EndStep) -> Taken | Refused:
    step = batch.peek(Step, digest(turn.id, verb.key))
    is_ours = step is not None and step.lease_id == lease.id
    # A holder that was taken for dead may still say how its step ended, and a retry then has no need to repeat it.
    if lease.closed_at and not (step and is_ours and (step.ended_at or turn.phase not in IN_QUEUE)):
        return Fenced("this lease has ended")
    if not step:
        return WrongState("key: no step of this turn has begun with it")
    if not step.ended_at:
        step.result, step.ended_at = json.dumps(verb.result), batch.now
        journal = batch.get(Journal, turn.id)
        journal.longest = max(journal.longest, len(step.result))
        turn.lapses = 0  # a run that gets further each time is in no crash loop
        if is_ours and not lease.closed_at:
            journal.running -= 1
            turn.open_steps -= not step.safe
        step.lease_id = lease.id
    return Taken(id=lease.id)


def _open_journal(batch: Batch, lease: Lease, turn: Turn) -> Journal:
    # Up to here it was not known to use steps, so an `emit` counted as its start.
    follows_earlier_work = lease.mode == "resume" and not turn.runner.declares_steps
    turn.has_journal, turn.started = True, bool(lease.started_at) or follows_earlier_work
    if lease.mode == "answer" and not turn.started:
        turn.answer_state = Turn.Answer.WAITING
    return batch.add(Journal(id=turn.id, turn_id=turn.id, conversation_id=turn.conversation_id))


def _add_step(batch: Batch, turn: Turn, journal: Journal, key: str) -> Step:
    journal.steps += 1
    pk = digest(turn.id, key)
    return batch.add(Step(id=pk, turn_id=turn.id, conversation_id=turn.conversation_id, number=journal.steps, key=key))


def _pass(batch: Batch, lease: Lease, turn: Turn, journal: Journal, step: Step) -> StepStatus | Refused:
    if step.lease_id != lease.id:
        step.lease_id, step.passed = lease.id, True
        journal.behind -= bool(journal.behind) and step.part == turn.answers
        journal.reached, journal.passed_at = max(journal.reached, step.number), batch.now
    if not step.passed:  # a second effect would get the result of the first, and never happen
        return KeyReused(REUSED)
    return StepStatus(id=lease.id, done=True, result=json.loads(step.result))


def _park(batch: Batch, lease: Lease, turn: Turn, code: str, why: str) -> Fenced:
    questions.withdraw(batch, turn)
    close_lease(batch, lease, code)
    endings.park(batch, turn)
    return Fenced(why)
