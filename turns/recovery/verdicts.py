"""What becomes of a turn whose lease lapsed or whose wait ran out. It is inspected, never just retried."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from django.db.models import QuerySet

from outbox.base.backoff import Backoff
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.messages.drafts import show_waiting
from turns.lifecycle import endings, questions
from turns.lifecycle.leases import close_lease, close_open_lease
from turns.lifecycle.locking import lock_leases, lock_turns, transport_of
from turns.lifecycle.states import CLOCK_RUNS, Phase, move
from turns.models import Lease, Turn

MAX_LAPSES = 5
LAST_LOOK_SECONDS = 60
BETWEEN_RERUNS = Backoff(2, 2**MAX_LAPSES, jitter=1)


class Verdict(StrEnum):
    REATTACH = "reattach"
    RUN_AGAIN = "run_again"
    PARK = "park"
    CRASH_LOOP = "crash_loop"
    DEADLINE = "deadline"


def inspect(turn: Turn, now: datetime) -> Verdict:
    """Decide what an expired lease leaves behind."""
    if turn.phase == Phase.ASKING:
        return Verdict.REATTACH
    if turn.deadline_at and turn.deadline_at <= now and not _earns_last_look(turn):
        return Verdict.DEADLINE
    if turn.handle is not None and turn.policy["reattaches"]:
        would_replay_a_step = turn.open_steps and not turn.started and turn.answer_state == Turn.Answer.WAITING
        return Verdict.PARK if would_replay_a_step or turn.answer_state == Turn.Answer.UNSURE else Verdict.REATTACH
    if (turn.started or turn.open_steps) and not turn.replay_safe:
        return Verdict.PARK
    return Verdict.RUN_AGAIN if turn.lapses + 1 < MAX_LAPSES else Verdict.CRASH_LOOP


def decide(batch: Batch, lease: Lease, turn: Turn, code: str, *, crashed: bool = True) -> Verdict:
    """Close a lease that brought no result, and act on the verdict."""
    verdict = inspect(turn, batch.now)
    if verdict == Verdict.CRASH_LOOP and not crashed:
        verdict = Verdict.RUN_AGAIN
    close_lease(batch, lease, verdict, code)
    batch.note(f"lease.{verdict}", lease=lease.id, turn=turn.id, code=code)
    match verdict:
        case Verdict.REATTACH if turn.phase != Phase.ASKING:  # or else its answer brings the next claim
            move(batch, turn, Phase.REQUEUED, due_at=batch.now)
        case Verdict.RUN_AGAIN:
            turn.lapses += crashed
            turn.answer_state = turn.answer_state if turn.answer is None else Turn.Answer.WAITING
            # The first re-run is at once. Later ones are spread out, in case one turn is killing the others.
            wait = BETWEEN_RERUNS.after_tries(turn.lapses) if turn.lapses > 1 else 0
            move(batch, turn, Phase.REQUEUED, due_at=clock.after(batch.now, wait))
            if transport_of(batch, turn).drafts:  # what the lost try had drafted must not mix with the next one's
                batch.before_write(show_waiting, turn.delivery_id)
        case Verdict.PARK:
            endings.park(batch, turn)
        case Verdict.CRASH_LOOP | Verdict.DEADLINE:
            endings.fail(batch, turn, verdict)
    return verdict


def expired_leases(now: datetime) -> QuerySet[Lease]:
    return Lease.objects.filter(expires_at__lte=now)


@transition
def recover(batch: Batch, lease_ids: Sequence[str]) -> list[tuple[Lease, Verdict]]:
    """Act on the leases that are still expired once locked. Killed before the commit, it leaves them as they were."""
    return [
        (lease, decide(batch, lease, turn, "lapsed"))
        for lease, turn in lock_leases(batch, lease_ids)
        if lease.expires_at and lease.expires_at <= batch.now
    ]


@transition
def hand_over(batch: Batch, lease_ids: Sequence[str]) -> None:
    """A worker that is shutting down gives up what it could not finish."""
    for lease, turn in lock_leases(batch, lease_ids):
        if not lease.closed_at:
            decide(batch, lease, turn, "shutdown", crashed=False)


def overdue_turns(now: datetime) -> QuerySet[Turn]:
    return Turn.objects.filter(deadline_at__lte=now)


@transition
def expire(batch: Batch, turn_ids: Sequence[str]) -> list[Turn]:
    """End the waits whose deadline has passed."""
    overdue = [turn for turn in lock_turns(batch, turn_ids) if turn.deadline_at and turn.deadline_at <= batch.now]
    for turn in overdue:
        if turn.phase == Phase.ASKING:
            questions.expire(batch, turn)
        elif turn.phase not in CLOCK_RUNS:
            endings.fail(batch, turn, "unconfirmed" if turn.phase == Phase.INTERRUPTED else "never_started")
        elif _earns_last_look(turn):
            close_open_lease(batch, turn, Verdict.REATTACH)
            move(batch, turn, Phase.REQUEUED, due_at=batch.now)
            turn.last_look, turn.deadline_at = True, clock.after(batch.now, LAST_LOOK_SECONDS)
        else:
            close_open_lease(batch, turn, Verdict.DEADLINE)
            endings.fail(batch, turn, "deadline")
    return overdue


def _earns_last_look(turn: Turn) -> bool:
    """A run that we can ask about may have finished while we were down."""
    askable = turn.handle is not None and turn.policy["reattaches"] and not turn.policy["pulled"]
    return askable and not turn.last_look and turn.answer_state != Turn.Answer.WAITING
