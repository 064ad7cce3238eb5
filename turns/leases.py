"""Claim turns, and keep the claims alive."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from outbox import clock, sql
from outbox.batch import Batch, together_or_singly, transition
from outbox.errors import Fenced
from outbox.models import Conversation
from turns.history import history_of
from turns.lanes import delivery_of, fetch_turns, lock_leases, move
from turns.models import Lease, Turn
from turns.recovery import MAX_LAPSES
from turns.runners.base import Mode, Run

DUE = """
    SELECT id, conversation_id FROM turns_turn
    WHERE agent = %s AND due_at <= %s AND channel_id NOT IN (SELECT id FROM outbox_channel WHERE paused)
    ORDER BY due_at LIMIT %s
"""


def open_leases() -> QuerySet[Lease]:
    return Lease.objects.filter(expires_at__isnull=False)


def claimable(agent: str, limit: int, now: datetime) -> list[tuple[str, str]]:
    """The ids and conversations of the oldest lane heads that the agent's concurrency has room for."""
    heads = sql.run(DUE, agent, now, limit)
    return heads and heads[: _room(agent)]


def _room(agent: str) -> int:
    ((running,),) = sql.run("SELECT count(*) FROM turns_lease WHERE agent = %s AND expires_at IS NOT NULL", agent)
    return int(max(settings.AGENTS[agent].concurrency - running, 0))


def claim(agent: str, holder: str, limit: int, now: datetime) -> list[Run]:
    candidates = claimable(agent, min(limit, settings.AGENTS[agent].concurrency), now)
    return together_or_singly(lambda some: _claim(agent, some, holder), candidates)


@transition
def _claim(batch: Batch, agent: str, candidates: list[tuple[str, str]], holder: str) -> list[Run]:
    # Two claimers could each fill the same free slots. A worker looks again soon, and must not wait for a frozen one.
    if settings.AGENTS[agent].pulled:
        batch.take_turns_on(f"agent {agent}")
    elif not batch.try_turn_on(f"agent {agent}"):
        return []
    candidates = candidates[: _room(agent)]
    locked = batch.lock([lane for _, lane in candidates], skip_locked=True)
    turns = fetch_turns(batch, [pk for pk, lane in candidates if lane in locked])
    return [_lease(batch, turn, holder) for turn in turns if _still_due(batch, turn)]


def _still_due(batch: Batch, turn: Turn) -> bool:
    if not turn.due_at or turn.due_at > batch.now or batch.channels[turn.channel_id].paused:
        return False
    if (turn.deadline_at and turn.deadline_at <= batch.now) or _must_wait_for_other_suspect(batch, turn):
        turn.due_at = clock.after(batch.now, 1)  # past its deadline, it is the sweep's
        return False
    return True


def _must_wait_for_other_suspect(batch: Batch, turn: Turn) -> bool:
    """Turns on their last try run one at a time, so that one which kills its worker is not the end of the others."""
    if turn.lapses < MAX_LAPSES - 1 or turn.handle is not None:
        return False
    batch.flush()
    return open_leases().filter(turn__lapses__gte=MAX_LAPSES - 1, turn__handle__isnull=True).exists()


def _lease(batch: Batch, turn: Turn, holder: str) -> Run:
    lease = batch.add(
        Lease,
        turn_id=turn.id,
        conversation_id=turn.conversation_id,
        agent=turn.agent,
        run=turn.runs,
        mode=_mode(turn),
        holder=holder,
        claimed_at=batch.now,
        expires_at=clock.after(batch.now, settings.LEASE_SECONDS),
    )
    move(batch, turn, Turn.State.RUNNING)
    turn.claimed_at = turn.claimed_at or batch.now
    if turn.allowance_seconds is not None:
        turn.deadline_at, turn.allowance_seconds = clock.after(batch.now, turn.allowance_seconds), None
    if not turn.runner.reattaches:
        mark_started(batch, lease, turn)
    return _describe(batch, lease, turn)


def _mode(turn: Turn) -> Mode:
    if turn.handle is not None and turn.runner.reattaches and turn.answer_state != Turn.Answer.WAITING:
        return "resume"
    return "run" if turn.answer is None else "answer"


def _describe(batch: Batch, lease: Lease, turn: Turn) -> Run:
    assert turn.deadline_at
    said = turn.answer or {"text": turn.text, "attachments": turn.attachments}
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
        conversation=batch.get(Conversation, turn.conversation_id).address,
        session=turn.conversation_id,
        sender=turn.sender,
        origin=turn.origin,
        context=delivery_of(batch, turn).context,
        history=history_of(turn),
        seconds_left=(turn.deadline_at - batch.now).total_seconds(),
        last_look=turn.last_look,
    )


def mark_started(batch: Batch, lease: Lease, turn: Turn) -> None:
    """From here on, effects may have happened."""
    lease.started_at, turn.started = lease.started_at or batch.now, True
    if turn.answer_state == Turn.Answer.WAITING:
        turn.answer_state = Turn.Answer.UNSURE


def confirm_answer(turn: Turn) -> None:
    if turn.answer_state == Turn.Answer.UNSURE:
        turn.answer_state = Turn.Answer.TAKEN


def renew(holder: str, now: datetime, but_not: Collection[str] = ()) -> None:
    """Extend the holder's open leases, lapsed or not. The filter has no join, so PostgreSQL rechecks it."""
    theirs = open_leases().filter(holder=holder).exclude(id__in=but_not)
    theirs.update(expires_at=clock.after(now, settings.LEASE_SECONDS))


@transition
def check_in(batch: Batch, lease_id: str, *, start: bool, handle: Any = None) -> float | None:
    """Renew one lease. Returns the allowance left, or None if the turn was cancelled under it.

    A handle implies `start`, unless the claim brought it. In mode `answer`, a handle on a later heartbeat
    confirms that the answer reached the session.
    """
    ((lease, turn),) = lock_leases(batch, [lease_id])
    if lease.outcome == "cancelled":
        return None
    if lease.closed_at:
        raise Fenced("this lease has ended")
    if handle is not None and not start:
        confirm_answer(turn)
    if start or handle not in (None, turn.handle):
        mark_started(batch, lease, turn)
    if handle is not None:
        turn.handle = handle
    lease.expires_at = clock.after(batch.now, settings.LEASE_SECONDS)
    assert turn.deadline_at
    return max((turn.deadline_at - batch.now).total_seconds(), 0)
