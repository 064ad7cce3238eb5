"""What an operator or an adapter can do to a turn.

`runs` is the run that the caller last saw. A request about an earlier run is a repeat, and changes nothing.
"""

from django.conf import settings

from outbox.base.errors import WrongState
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from turns.lifecycle import endings
from turns.lifecycle.locking import delivery_of, lock_turns
from turns.lifecycle.states import can_retry, was_deleted
from turns.models import Turn


@transition
def cancel_turn(batch: Batch, turn_id: str, runs: int, reason: str = "operator") -> tuple[Turn, bool]:
    """Returns the turn, and whether this call changed it."""
    turn = _lock(batch, turn_id, runs)
    if runs < turn.runs or turn.state == Turn.State.CANCELLED:
        return turn, False
    cancel_locked(batch, turn, reason)
    return turn, True


def cancel_locked(batch: Batch, turn: Turn, reason: str = "operator") -> None:
    if turn.ended_at:
        raise WrongState(f"the turn has already ended: it is {turn.state}")
    if batch.channels[turn.channel_id].name not in settings.CHANNELS:
        raise WrongState("the turn's channel is not configured here, so its sender could not be told")
    endings.cancel(batch, turn, reason)


@transition
def retry_turn(batch: Batch, turn_id: str, runs: int) -> tuple[Turn, bool]:
    """Returns the turn, and whether this call changed it."""
    turn = _lock(batch, turn_id, runs)
    if runs < turn.runs:
        return turn, False
    retry_locked(batch, turn)
    return turn, True


def retry_locked(batch: Batch, turn: Turn) -> None:
    if delivery_of(batch, turn).erased:
        raise WrongState("the turn's text is past retention, and has been erased")
    if was_deleted(turn):
        raise WrongState("the turn's sender has deleted its message")
    if not can_retry(turn, delivery_of(batch, turn)):
        raise WrongState(f"the turn is {turn.state}; only an interrupted, failed or cancelled one can be retried")
    if turn.agent not in settings.AGENTS or batch.channels[turn.channel_id].name not in settings.CHANNELS:
        raise WrongState("the turn's agent or channel is no longer configured")
    endings.retry(batch, turn)


@transition
def withdraw_question(batch: Batch, turn_id: str, runs: int) -> None:
    turn = _lock(batch, turn_id, runs)
    if runs == turn.runs and turn.phase == Turn.Phase.ASKING:
        endings.fail(batch, turn, "question_lost")


def _lock(batch: Batch, turn_id: str, runs: int) -> Turn:
    (turn,) = lock_turns(batch, [turn_id])
    if turn.merged_into:  # it is cancelled and retried with the run that it shares
        turn = batch.get(Turn, turn.merged_into)
    if runs > turn.runs:
        raise WrongState(f"runs: the turn is only on run {turn.runs}")
    return turn
