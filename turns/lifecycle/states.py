"""A turn's phases, and the moves between them. `move` is the only code that assigns one.

A move also keeps what follows from the phase: the public state, the turn's place in its queue, and its deadline.
"""

from datetime import datetime

from django.db.models import Q

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.tracking import Misuse
from outbox.models import Conversation, DeliveryRecord
from turns.lifecycle.fair_order import make_first_due
from turns.lifecycle.locking import merged_turns
from turns.models import DELETED, INTERRUPTED, QUESTION, RunColumns, Turn

Phase = Turn.Phase
State = Turn.State

# Any unfinished turn can be stopped, can run out of time, and is interrupted by a restore.
_CUT_SHORT = {Phase.CANCELLED, Phase.FAILED, Phase.INTERRUPTED}
MOVES: dict[Phase, set[Phase]] = {
    Phase.NEW: {Phase.QUEUED, Phase.HANDLED, Phase.INTERRUPTED, Phase.CANCELLED},
    Phase.QUEUED: {Phase.RUNNING, Phase.HELD, Phase.MERGED, *_CUT_SHORT},
    Phase.MERGED: {Phase.QUEUED, Phase.CANCELLED},  # its agent never got it, or its sender deleted it in time
    Phase.HELD: {Phase.QUEUED, *_CUT_SHORT},
    Phase.RUNNING: {Phase.COMPLETED, Phase.ASKING, Phase.REQUEUED, *_CUT_SHORT},
    Phase.REQUEUED: {Phase.RUNNING, Phase.HELD, Phase.REQUEUED, *_CUT_SHORT},
    Phase.ASKING: {Phase.QUEUED, Phase.RUNNING, *_CUT_SHORT},  # running, if its holder has kept the lease
    Phase.INTERRUPTED: {Phase.QUEUED, Phase.COMPLETED_LATE, Phase.CANCELLED, Phase.FAILED},
    Phase.FAILED: {Phase.QUEUED},
    Phase.CANCELLED: {Phase.QUEUED},
    Phase.COMPLETED: set(),
    Phase.COMPLETED_LATE: set(),
    Phase.HANDLED: set(),
}

WAITING = {Phase.QUEUED, Phase.HELD, Phase.REQUEUED}
PUBLIC_STATE = {
    **dict.fromkeys(WAITING, State.ACCEPTED),
    **dict.fromkeys([Phase.RUNNING, Phase.MERGED], State.RUNNING),
    **dict.fromkeys([Phase.ASKING, Phase.INTERRUPTED], State.AWAITING_CONFIRMATION),
    **dict.fromkeys([Phase.COMPLETED, Phase.COMPLETED_LATE, Phase.HANDLED], State.COMPLETED),
    Phase.FAILED: State.FAILED,
    Phase.CANCELLED: State.CANCELLED,
}
PUBLIC_REASON = {Phase.ASKING: QUESTION, Phase.INTERRUPTED: INTERRUPTED, Phase.COMPLETED_LATE: "late"}

IN_QUEUE = {*WAITING, Phase.RUNNING, Phase.ASKING}  # later turns of its conversation wait for it
CLOCK_RUNS = {Phase.RUNNING, Phase.REQUEUED}  # against the agent's `deadline_seconds`
# Which of the agent's `…_within_seconds` limits each other wait.
WAIT_LIMIT = {
    Phase.QUEUED: "start",
    Phase.HELD: "start",
    Phase.ASKING: "answer",
    Phase.INTERRUPTED: "confirm",
}

RETRYABLE = {Phase.INTERRUPTED, Phase.FAILED, Phase.CANCELLED}
# `state` adds nothing but its indexes.
CAN_RETRY = Q(phase__in=RETRYABLE, state__in={PUBLIC_STATE[phase] for phase in RETRYABLE}, delivery__erased=False)
CAN_RETRY &= ~Q(phase=Phase.CANCELLED, reason=DELETED)

_NEW_RUN = {field.attname: field.get_default() for field in RunColumns._meta.fields}


def can_retry(turn: Turn, delivery: DeliveryRecord) -> bool:
    return turn.phase in RETRYABLE and not (delivery.erased or was_deleted(turn))


def was_deleted(turn: Turn) -> bool:
    return turn.phase == Phase.CANCELLED and turn.reason == DELETED


def begin_run(batch: Batch, turn: Turn) -> None:
    """Its first run or a retry: it keeps nothing of any earlier one, and joins the end of its queue."""
    turn.__dict__.update(_NEW_RUN)
    turn.runs += turn.phase != Phase.NEW
    turn.seconds_left = turn.runner.deadline_seconds
    move(batch, turn, Phase.QUEUED)


def move(batch: Batch, turn: Turn, to: Phase, reason: str = "", due_at: datetime | None = None) -> None:
    """`reason` is a code, such as why it failed or why its agent did not take it."""
    if to not in MOVES[turn.phase]:
        raise Misuse(f"a turn cannot go from {turn.phase} to {to}")
    if {turn.phase, to} != {Phase.QUEUED, Phase.HELD}:  # both are one wait for a first claim
        _set_deadline(batch.now, turn, to)
        turn.changed_at = batch.now
    _set_place(batch, turn, to)
    turn.phase, turn.state, turn.reason = to, PUBLIC_STATE[to], PUBLIC_REASON.get(to, reason)
    turn.due_at, turn.question_message_id = due_at, None
    batch.note(f"turn.{turn.state}", turn=turn.id, run=turn.runs, reason=turn.reason)
    share_state(batch, turn)


def share_state(batch: Batch, turn: Turn) -> None:
    """The turns that were merged into this one show what it shows."""
    for one in merged_turns(batch, turn):
        one.state, one.reason, one.runs, one.kept_policy = turn.state, turn.reason, turn.runs, turn.kept_policy
        one.claimed_at, one.changed_at, one.ended_at = turn.claimed_at, turn.changed_at, turn.ended_at


def _set_deadline(now: datetime, turn: Turn, to: Phase) -> None:
    if to in CLOCK_RUNS:
        if turn.phase not in CLOCK_RUNS:
            turn.deadline_at = clock.after(now, turn.seconds_left)
    elif to in WAIT_LIMIT:
        if turn.phase in CLOCK_RUNS and turn.deadline_at:
            turn.seconds_left = max((turn.deadline_at - now).total_seconds(), 0)
        turn.deadline_at, turn.ended_at = clock.after(now, turn.policy["waits"][WAIT_LIMIT[to]]), None
    else:
        turn.deadline_at, turn.ended_at, turn.kept_policy = None, now, None


def _set_place(batch: Batch, turn: Turn, to: Phase) -> None:
    joins, leaves = to in IN_QUEUE and turn.place is None, to not in IN_QUEUE and turn.place is not None
    if joins or leaves:
        conversation = batch.get(Conversation, turn.conversation_id)
        if joins:
            turn.ahead = conversation.queued_turns
        turn.place = conversation.next_number() if joins else None
        conversation.queued_turns += 1 if joins else -1
    if joins or leaves or turn.phase == Phase.HELD:
        batch.after_write(make_first_due, turn.conversation_id)
