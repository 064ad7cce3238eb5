"""Claim turns for an agent."""

from datetime import datetime
from functools import partial

from django.conf import settings

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.claiming import Candidate, claim_some
from outbox.db.transitions import transition
from outbox.messages.progress import show_progress
from outbox.models import Conversation
from turns import queries
from turns.lifecycle import fair_order
from turns.lifecycle.leases import open_leases
from turns.lifecycle.locking import delivery_of, fetch_turns
from turns.lifecycle.states import move
from turns.models import Lease, Turn
from turns.recovery.verdicts import MAX_LAPSES
from turns.runners.base import Mode, Run


def claimable(agent: str, limit: int, now: datetime, only_unlocked: bool = False) -> list[Candidate]:
    """The next turns that the agent's concurrency has room for."""
    found = fair_order.next_in_order(agent, limit, now, only_unlocked)
    return found and found[: _room(agent)]


def _room(agent: str) -> int:
    ((running,),) = queries.COUNT_OPEN_LEASES(agent=agent)
    return int(max(settings.AGENTS[agent].concurrency - running, 0))


def claim(agent: str, holder: str, limit: int, now: datetime) -> list[Run]:
    find = partial(claimable, agent, min(limit, settings.AGENTS[agent].concurrency), now)
    return claim_some(find, lambda candidates: _claim(agent, candidates, holder))


@transition
def _claim(batch: Batch, agent: str, candidates: list[Candidate], holder: str) -> list[Run]:
    # Two claimers could each fill the same free slots. A worker looks again soon, and must not wait for a frozen one.
    if settings.AGENTS[agent].pulled:
        batch.advisory_lock(f"agent {agent}")
    elif not batch.try_advisory_lock(f"agent {agent}"):
        return []
    candidates = candidates[: _room(agent)]
    locked = batch.lock([candidate.conversation_id for candidate in candidates], skip_locked=True)
    turns = fetch_turns(batch, [candidate.id for candidate in candidates if candidate.conversation_id in locked])
    fair_order.note_served(agent, [turn.channel_id for turn in turns])
    return [_lease(batch, turn, holder) for turn in turns if _still_due(batch, turn)]


def _still_due(batch: Batch, turn: Turn) -> bool:
    if not turn.due_at or turn.due_at > batch.now or batch.channels[turn.channel_id].paused:
        return False
    if (turn.deadline_at and turn.deadline_at <= batch.now) or _must_run_alone(batch, turn):
        turn.due_at = clock.after(batch.now, 1)  # past its deadline, it is the sweep's
        return False
    return True


def _must_run_alone(batch: Batch, turn: Turn) -> bool:
    """Turns on their last try run one at a time, so that one which kills its worker is not the end of the others."""
    if turn.lapses < MAX_LAPSES - 1 or turn.handle is not None:
        return False
    batch.flush()
    return open_leases().filter(turn__lapses__gte=MAX_LAPSES - 1, turn__handle__isnull=True).exists()


def _lease(batch: Batch, turn: Turn, holder: str) -> Run:
    lease = Lease(
        turn_id=turn.id,
        conversation_id=turn.conversation_id,
        agent=turn.agent,
        run=turn.runs,
        mode=_mode(turn),
        holder=holder,
        claimed_at=batch.now,
        period_seconds=settings.LEASE_SECONDS,
        expires_at=clock.after(batch.now, settings.LEASE_SECONDS),
    )
    batch.add(lease)
    turn.replay_safe = turn.runner.replay_safe and (turn.replay_safe or not turn.started)
    move(batch, turn, Turn.Phase.RUNNING)
    if turn.ahead and not turn.claimed_at:
        show_progress(batch, delivery_of(batch, turn), turn.ahead, put_off=True)
    turn.claimed_at = turn.claimed_at or batch.now
    if not turn.runner.says_start:
        note_started(batch, lease, turn)
    return _describe(batch, lease, turn)


def _mode(turn: Turn) -> Mode:
    if turn.handle is not None and turn.runner.reattaches and turn.answer_state != Turn.Answer.WAITING:
        return "resume"
    return "run" if turn.answer is None else "answer"


def _describe(batch: Batch, lease: Lease, turn: Turn) -> Run:
    assert turn.deadline_at
    said = turn.answer or {"text": turn.text, "attachments": turn.attachments}
    conversation = batch.get(Conversation, turn.conversation_id)
    return Run(
        lease_id=lease.id,
        turn_id=turn.id,
        run=turn.runs,
        mode=lease.mode,  # type: ignore[arg-type]
        text=said["text"],
        attachments=said["attachments"],
        original_text=turn.text,
        question=turn.question,
        handle=turn.handle,
        channel=batch.channels[turn.channel_id].name,
        conversation=conversation.address,
        session=turn.conversation_id,
        sender=turn.sender,
        origin=turn.origin,
        context=delivery_of(batch, turn).context,
        seconds_left=(turn.deadline_at - batch.now).total_seconds(),
        last_look=turn.last_look,
    )


def note_started(batch: Batch, lease: Lease, turn: Turn) -> None:
    """From here on, effects may have happened."""
    lease.started_at, turn.started = lease.started_at or batch.now, True
    if turn.answer_state == Turn.Answer.WAITING:
        turn.answer_state = Turn.Answer.UNSURE


def confirm_answer(turn: Turn) -> None:
    if turn.answer_state == Turn.Answer.UNSURE:
        turn.answer_state = Turn.Answer.TAKEN
