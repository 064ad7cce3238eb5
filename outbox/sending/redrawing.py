"""Send a placeholder again, with new text or because it fades. Losing one of these sends is harmless."""

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.messages.drafts import is_draft, redraw_soon
from outbox.messages.states import State, move, queue_again
from outbox.models import Attempt, Message
from outbox.sending.holds import hold_back, release
from outbox.transport import CANNOT_EDIT, MessageType, Outcome

LAPSED = "lapsed"
LONGEST_REPEATED_PROGRESS_SECONDS = 600  # the reaction stays anyway


def begin(batch: Batch, messages: list[Message]) -> None:
    """Call before their attempts are opened."""
    placeholders = [message for message in messages if message.type == MessageType.PROGRESS]
    for placeholder in placeholders:
        if placeholder.outdated and is_draft(placeholder.part):
            placeholder.drafted_at = batch.now
        if placeholder.sent_at and not placeholder.target_id:
            # From here on it edits itself, and `unknowns` counts the edits that may still land.
            placeholder.target_id, placeholder.unknowns = placeholder.id, 0
        # A look may find an earlier try, which has the earlier text.
        placeholder.outdated = bool(placeholder.revision and placeholder.unknowns and not placeholder.sent_at)
    if shown := [placeholder.id for placeholder in placeholders if placeholder.sent_at]:
        # A stream keeps its latest attempt only. The holder of a lapsed one may still report it.
        Attempt.objects.filter(message__in=shown, is_redraw=True).exclude(code=LAPSED).delete()


def follow_up(batch: Batch, attempt: Attempt, placeholder: Message, outcome: Outcome) -> None:
    """Decide what follows a redraw."""
    if outcome.outcome == "sent":
        move(placeholder, State.SENT)
        release(batch, placeholder)
        queue_next(batch, placeholder)
    elif outcome.outcome == "rejected" or outcome == CANNOT_EDIT:
        move(placeholder, State.FAILED, outcome.code)  # it shows nothing new, and is still cleaned up
    else:
        seconds = batch.channels[placeholder.channel_id].transport.draft_every_seconds
        due_at = max(clock.after(batch.now, seconds), clock.back_off(placeholder.queued_at or batch.now, batch.now))
        if outcome.retry_after or outcome.outcome == "blocked":
            due_at = max(due_at, hold_back(batch, attempt, placeholder, outcome))
        move(placeholder, State.PENDING, outcome.code or outcome.outcome, due_at)


def queue_next(batch: Batch, placeholder: Message) -> None:
    """It has just been sent."""
    seconds = batch.channels[placeholder.channel_id].transport.progress_repeat_seconds
    if placeholder.outdated:
        redraw_soon(batch, placeholder)
    elif seconds and (batch.now - placeholder.created_at).total_seconds() < LONGEST_REPEATED_PROGRESS_SECONDS:
        queue_again(placeholder, batch.now, clock.after(batch.now, seconds))
