"""Close attempts, and decide what each outcome means for its message."""

from collections.abc import Sequence
from contextlib import suppress

from outbox.base.errors import TooLarge
from outbox.db.batch import Batch
from outbox.db.transitions import SKIPPED, Skipped, transition
from outbox.messages.adding import add_cleanup
from outbox.messages.context import merge_context
from outbox.messages.deliveries import fail, touch
from outbox.messages.states import State, move, post_anew
from outbox.models import Attempt, Conversation, DeliveryRecord, Message
from outbox.sending import redrawing, uploads
from outbox.sending.calls import policy_for
from outbox.sending.holds import hold_back, release
from outbox.sending.redrawing import LAPSED
from outbox.sending.resending import note_sent, pace_resend
from outbox.transport import CANNOT_EDIT, MessageType, Outcome, Step


def lock_attempts(batch: Batch, ids: Sequence[str]) -> list[Attempt]:
    attempts = batch.lock_rows(Attempt, ids)
    batch.fetch(Message, [attempt.message_id for attempt in attempts])
    batch.fetch(DeliveryRecord, [batch.get(Message, attempt.message_id).delivery_id for attempt in attempts])
    return attempts


@transition
def record_outcomes(batch: Batch, results: Sequence[tuple[str, Outcome]]) -> list[bool | Skipped]:
    """Record each attempt's outcome. False where it came too late to count. Replaying is harmless."""
    attempts = {attempt.id: attempt for attempt in lock_attempts(batch, [pk for pk, _ in results])}
    return [record(batch, attempts[pk], outcome) if pk in attempts else SKIPPED for pk, outcome in results]


@transition
def lapse_attempts(batch: Batch, ids: Sequence[str], *, early: bool = False) -> list[Attempt]:
    """Take over from holders that never reported. Returns the attempts that were still expired once locked.

    `early` is for a holder that is proved dead. Its request may still land until the attempt would have expired.
    """
    lapsed = [one for one in lock_attempts(batch, ids) if one.expires_at and (early or one.expires_at <= batch.now)]
    for attempt in lapsed:
        if attempt.started_at:
            record(batch, attempt, Outcome(outcome="unknown", code=LAPSED))
        else:
            close_unsent(batch, attempt, LAPSED)
    return lapsed


def close_unsent(batch: Batch, attempt: Attempt, code: str) -> None:
    """Give back a claim that was never started."""
    message = batch.get(Message, attempt.message_id)
    close_attempt(batch, attempt, message, "unsent", code)
    if attempt.is_redraw or not _closes_anyway(batch, message):
        move(message, State.PENDING, due_at=batch.now)


def record(batch: Batch, attempt: Attempt, outcome: Outcome) -> bool:
    message = batch.get(Message, attempt.message_id)
    if attempt.closed_at:
        if outcome.outcome == "sent" and attempt.outcome != "sent":
            _take_late_receipt(batch, attempt, message, outcome)
        return attempt.outcome == outcome.outcome
    lands_by = attempt.expires_at
    close_attempt(batch, attempt, message, outcome.outcome, outcome.code or "")
    message.first_tried_at = message.first_tried_at or batch.now
    if outcome.outcome == "unknown":
        message.unknowns, message.lands_by = message.unknowns + 1, lands_by
    if attempt.is_redraw:
        redrawing.follow_up(batch, attempt, message, outcome)
    elif outcome.outcome == "sent":
        _take_receipt(batch, message, outcome)
        move(message, State.SENT)
        release(batch, message)
        note_sent(batch, attempt, message)
        if message.type == MessageType.PROGRESS:
            redrawing.queue_next(batch, message)
    elif not _closes_anyway(batch, message):
        _follow_up(batch, attempt, message, outcome)
    return True


def close_attempt(batch: Batch, attempt: Attempt, message: Message, outcome: str, code: str) -> None:
    attempt.outcome, attempt.code = outcome, code
    attempt.closed_at, attempt.expires_at, attempt.is_posting = batch.now, None, False
    batch.note(f"attempt.{outcome}", attempt=attempt.id, type=message.type, delivery=message.delivery_id, code=code)
    touch(batch, message.delivery_id)


def _closes_anyway(batch: Batch, message: Message) -> bool:
    """While this try was in flight, an earlier one may have turned out sent, or it may no longer be wanted."""
    if message.sent_at:
        move(message, State.SENT)
    elif message.state == State.LAST_TRY:
        move(message, State.CANCELLED, "superseded")
    elif message.is_ordered and batch.get(DeliveryRecord, message.delivery_id).abandoned:
        move(message, State.WITHDRAWN)
    return not message.is_in_flight


def _follow_up(batch: Batch, attempt: Attempt, message: Message, outcome: Outcome) -> None:
    policy = policy_for(batch.channels[message.channel_id].transport, message.type, bool(message.target_id))
    if isinstance(outcome, Step):
        uploads.take_step(batch, message, outcome)
    elif outcome.outcome == "rejected" and message.file:
        move(message, State.PENDING)
        uploads.name_instead(batch, message, message.file, outcome.code or "rejected")
        release(batch, message)
    elif outcome.outcome == "rejected":
        uploads.put_file_back(message)
        fail(batch, message, outcome.code or "rejected")
        release(batch, message)
    elif outcome == CANNOT_EDIT and message.is_ordered and message.target_id:
        move(message, State.PENDING, due_at=batch.now)
        post_anew(message)
    else:
        due_at = hold_back(batch, attempt, message, outcome)
        if policy == "look" and message.lands_by:  # "absent" means nothing while the request can still land
            due_at = max(due_at, message.lands_by)
        move(message, State.PENDING, outcome.code or outcome.outcome, due_at)
        if outcome.outcome == "unknown":
            pace_resend(batch, message, outcome)


def _take_receipt(batch: Batch, message: Message, outcome: Outcome) -> None:
    if message.is_indicator and message.receipt and message.receipt != outcome.receipt:
        add_cleanup(batch, message, outcome.receipt, batch.now)  # two tries both landed
        return
    erased = batch.get(DeliveryRecord, message.delivery_id).erased  # nothing would erase it a second time
    message.sent_at, message.receipt = batch.now, None if erased else outcome.receipt
    if outcome.context:
        with suppress(TooLarge):  # the send happened all the same, and must not be repeated
            merge_context(batch.get(DeliveryRecord, message.delivery_id), outcome.context)
    if message.is_ordered and (message.target_id or batch.channels[message.channel_id].transport.edits):
        conversation = batch.get(Conversation, message.conversation_id)
        conversation.last_ordered_at = batch.now
        if message.target_id:
            placeholder = batch.get(Message, message.target_id)
            placeholder.showing, conversation.last_ordered_at = Message.Showing.CLEARED, placeholder.sent_at


def _take_late_receipt(batch: Batch, attempt: Attempt, message: Message, outcome: Outcome) -> None:
    """It did land. Believing that saves a repeat, and is the only way to learn of an indicator that must be removed."""
    close_attempt(batch, attempt, message, "sent", "late")
    if attempt.is_redraw or _edited_what_is_gone(batch, attempt, message):
        return
    # The same placeholder, found meanwhile by looking, may hold the answer by now.
    known = message.type == MessageType.PROGRESS and message.receipt and message.receipt == outcome.receipt
    if gone := message.showing == Message.Showing.CLEARED and not known:
        add_cleanup(batch, message, outcome.receipt, batch.now)
    if message.is_ordered or not gone:
        _take_receipt(batch, message, outcome)
    if message.sent_at and not (message.is_in_flight or message.state == State.SENT):
        move(message, State.SENT)


def _edited_what_is_gone(batch: Batch, attempt: Attempt, message: Message) -> bool:
    """Words that went into a placeholder are deleted with it, so they are still owed."""
    if message.sent_at or not (message.is_ordered and attempt.started_at):
        return False
    if message.target_id:
        return batch.get(Message, message.target_id).showing == Message.Showing.CLEARED
    before_post_anew = not message.first_tried_at or attempt.started_at < message.first_tried_at
    return batch.channels[message.channel_id].transport.edits and before_post_anew
