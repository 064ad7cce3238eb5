"""A message's states, and the moves between them. `move` is the only code that assigns one."""

from datetime import datetime

from outbox.db.tracking import Misuse
from outbox.models import Message

State = Message.State

# Any message can turn out to have been sent, because a receipt is believed however late it comes.
MOVES = {
    State.PENDING: {State.SENDING, State.SENT, State.FAILED, State.WITHDRAWN, State.CANCELLED},
    State.SENDING: {State.PENDING, State.LAST_TRY, State.SENT, State.FAILED, State.WITHDRAWN},
    State.LAST_TRY: {State.SENT, State.CANCELLED},
    State.SENT: {State.PENDING},  # a placeholder has new text, or typing has faded
    State.FAILED: {State.PENDING, State.SENT, State.WITHDRAWN, State.CANCELLED},
    State.WITHDRAWN: {State.PENDING, State.SENT, State.CANCELLED},
    State.CANCELLED: {State.SENT},
}
OWED = {State.PENDING, State.SENDING, State.LAST_TRY}


def move(message: Message, to: State, code: str | None = None, due_at: datetime | None = None) -> None:
    """`code` says why. A message that is still owed keeps its last one, unless it is given another."""
    if to not in MOVES[message.state]:
        raise Misuse(f"a message cannot go from {message.state} to {to}")
    message.state, message.due_at = to, due_at
    if to not in OWED:
        message.code, message.counted_resends, message.after_sign = code or "", 0, False
        message.place = message.queued_at = message.signs_seen = None
    elif code is not None:
        message.code = code


def queue_again(message: Message, now: datetime, due_at: datetime | None) -> None:
    move(message, State.PENDING, "", due_at)
    message.queued_at = now


def supersede(message: Message) -> None:
    """It is out of date. If it is in flight, that try is its last."""
    if message.state == State.SENDING:
        move(message, State.LAST_TRY)
    elif message.state in (State.PENDING, State.FAILED, State.WITHDRAWN):
        move(message, State.CANCELLED, "superseded")


def post_anew(message: Message) -> None:
    """Give up editing it into its placeholder. As a post it has never been tried, whatever became of the edits."""
    message.target_id, message.unknowns, message.first_tried_at = None, 0, None
