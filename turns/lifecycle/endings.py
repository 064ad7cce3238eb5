"""Every way that a turn ends, waits for a person or starts over. The caller holds the conversation's lock.

Each queues what to say in the same commit: a crash must never leave a finished turn with nothing to send.
"""

from django.conf import settings

from outbox.base.content import Attachments, stored
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.messages.queueing import reopen, say, say_last
from outbox.transport import SPEECH, MessageType
from turns.lifecycle import history, remote_cancels
from turns.lifecycle.locking import close_open_lease, delivery_of, join_lane, leave_lane, move
from turns.models import INTERRUPTED, LATE, QUESTION, Turn
from turns.notices import BEGUN

State = Turn.State


def complete(batch: Batch, turn: Turn, text: str, attachments: Attachments) -> None:
    turn.reply = text
    _end(batch, turn, State.COMPLETED, LATE if turn.is_interrupted else "")
    say_last(batch, delivery_of(batch, turn), text, attachments)


def complete_ourselves(batch: Batch, turn: Turn, reason: str, notice: str = "") -> None:
    """End a turn that no agent sees: a chat command, or the answer to a question."""
    turn.for_agent = False
    _end(batch, turn, State.COMPLETED, reason)
    if notice:
        tell(batch, turn, notice, final=True)
    else:
        say_last(batch, delivery_of(batch, turn))


def cancel_on_arrival(batch: Batch, turn: Turn) -> None:
    """Its sender stopped it while a full backlog kept it out, and has been told so."""
    _end(batch, turn, State.CANCELLED, "sender")
    say_last(batch, delivery_of(batch, turn))


def fail(batch: Batch, turn: Turn, code: str) -> None:
    if code in ("deadline", "unanswered", "question_undelivered", "unconfirmed", "never_started"):
        # We have stopped waiting, but the agent has not.
        remote_cancels.request(batch, turn)
    _end(batch, turn, State.FAILED, code)
    if code == "deadline" and turn.started and turn.runner.slowed_by_history:
        history.blame(batch, turn, sure=False)
    notice = settings.NOTICES.failure(code)
    if code == "deadline" and not turn.started and turn.answer is None:
        notice = notice.replace(f" {BEGUN}", "")
    tell(batch, turn, notice, final=True)


def cancel(batch: Batch, turn: Turn, reason: str) -> None:
    close_open_lease(batch, turn, "cancelled")
    remote_cancels.request(batch, turn)
    _end(batch, turn, State.CANCELLED, reason)
    tell(batch, turn, settings.NOTICES.cancelled, final=True)


def abandon(batch: Batch, turn: Turn) -> None:
    """The one ending that is not said: its channel is gone."""
    close_open_lease(batch, turn, "cancelled")
    remote_cancels.request(batch, turn)
    _end(batch, turn, State.CANCELLED, "abandoned")


def park(batch: Batch, turn: Turn) -> None:
    """Effects may have happened, so a person decides. The lane moves on."""
    move(batch, turn, State.AWAITING_CONFIRMATION, INTERRUPTED)
    turn.deadline_at = clock.after(batch.now, turn.runner.confirm_within_seconds)
    leave_lane(batch, turn)
    tell(batch, turn, settings.NOTICES.interrupted, final=False)


def ask(batch: Batch, turn: Turn, text: str, attachments: Attachments) -> None:
    """The lane waits for the answer. The allowance stops running down meanwhile."""
    assert turn.deadline_at
    turn.allowance_seconds = 0 if turn.last_look else max((turn.deadline_at - batch.now).total_seconds(), 0)
    move(batch, turn, State.AWAITING_CONFIRMATION, QUESTION)
    turn.deadline_at = clock.after(batch.now, turn.runner.answer_within_seconds)
    turn.question, turn.answer, turn.answer_state, turn.last_look = text, None, "", False
    turn.question_message_id = say(batch, delivery_of(batch, turn), MessageType.QUESTION, text, attachments)[-1].id


def take_answer(batch: Batch, turn: Turn, text: str, attachments: Attachments) -> None:
    """The turn is still first in its lane. Nothing that follows from the answer has started yet."""
    move(batch, turn, State.ACCEPTED, due_at=batch.now)
    turn.deadline_at = clock.after(batch.now, turn.runner.start_within_seconds)
    turn.answer, turn.answer_state = {"text": text, "attachments": stored(attachments)}, Turn.Answer.WAITING
    turn.started = False
    reopen(batch, delivery_of(batch, turn), superseded={MessageType.QUESTION})


def begin_run(batch: Batch, turn: Turn) -> None:
    """Join the lane's tail, with a whole allowance."""
    move(batch, turn, State.ACCEPTED)
    turn.allowance_seconds = turn.runner.deadline_seconds
    turn.deadline_at = clock.after(batch.now, turn.runner.start_within_seconds)
    join_lane(batch, turn)


def retry(batch: Batch, turn: Turn) -> None:
    """A person's decision: a new run that keeps nothing of the last."""
    if turn.is_interrupted:
        remote_cancels.request(batch, turn)
    turn.runs += 1
    turn.started, turn.handle, turn.lapses, turn.last_look, turn.told_of_hold = False, None, 0, False, False
    turn.question, turn.answer, turn.answer_state = "", None, ""
    turn.claimed_at = turn.ended_at = None
    begin_run(batch, turn)
    reopen(batch, delivery_of(batch, turn), superseded=SPEECH, ahead=turn.ahead)


def _end(batch: Batch, turn: Turn, state: State, reason: str) -> None:
    move(batch, turn, state, reason)
    turn.deadline_at, turn.ended_at = None, batch.now
    leave_lane(batch, turn)


def tell(batch: Batch, turn: Turn, notice: str, *, final: bool) -> None:
    say(batch, delivery_of(batch, turn), MessageType.NOTICE, notice, final=final)
