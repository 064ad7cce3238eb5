"""Before each commit, bring every touched delivery in line with its messages.

This is the only code that queues a mark's ordinary cleanup, assigns a delivery's state or picks a lane's head,
so no transition can forget one of them.
"""

from collections import defaultdict
from dataclasses import dataclass

from outbox.db import sql
from outbox.db.batch import Batch
from outbox.messages.states import add_cleanup, close_message
from outbox.models import DeliveryRecord, Message
from outbox.transport import MARKS, SPEECH, MessageType

State = DeliveryRecord.State
Showing = Message.Showing

GAVE_UP = "gave_up"
UNSENT = """
    SELECT max(number), delivery_id, type, state, code FROM outbox_message
    WHERE delivery_id = ANY(%s) AND state NOT IN ('sent', 'cancelled') AND NOT (id = ANY(%s))
    GROUP BY delivery_id, type, state, code
"""
PROMOTE = """
    UPDATE outbox_message SET due_at = %s WHERE state = 'pending' AND due_at IS NULL AND id = ANY(ARRAY(
        SELECT (SELECT id FROM outbox_message WHERE conversation_id = lane.id AND place IS NOT NULL
                ORDER BY place LIMIT 1)
        FROM outbox_conversation lane WHERE lane.id = ANY(%s)
    ))
"""


@dataclass
class Balance:
    """What a delivery still owes."""

    speech: bool = False
    cleanup: bool = False
    failure: str = ""


def touch(batch: Batch, delivery_id: str) -> None:
    batch.before_write(_reconcile, delivery_id)


def fail(batch: Batch, message: Message, code: str) -> None:
    """Fail a message and the rest of its reply. Later replies go on."""
    close_message(message, Message.State.FAILED, code)
    if left := message.count - message.index - 1:
        rest = Message.objects.filter(delivery=message.delivery_id, number__gt=message.number)
        for chunk in batch.load(rest.filter(number__lte=message.number + left)):
            if chunk.state == Message.State.PENDING:
                close_message(chunk, Message.State.FAILED, code)
    touch(batch, message.delivery_id)


def _reconcile(batch: Batch, delivery_ids: set[str]) -> None:
    batch.fetch(DeliveryRecord, delivery_ids)
    deliveries = [batch.get(DeliveryRecord, pk) for pk in delivery_ids]
    balances = _read_balances(batch, delivery_ids)
    for mark in withdrawn_marks(batch, deliveries):
        _tidy(batch, mark, balances[mark.delivery_id])
    for delivery in deliveries:
        _settle(batch, delivery, balances[delivery.id])
        batch.after_write(_promote_heads, delivery.conversation_id)


def _promote_heads(batch: Batch, conversation_ids: set[str]) -> None:
    """Only the first message in each lane is due, so a backlog slows no claim."""
    sql.run(PROMOTE, batch.now, list(conversation_ids))


def withdrawn_marks(batch: Batch, deliveries: list[DeliveryRecord]) -> list[Message]:
    """The marks that are no longer wanted and have not been dealt with."""
    cutoffs = {delivery.id: delivery.withdrawn_through for delivery in deliveries if delivery.withdrawn_through}
    if not cutoffs:
        return []
    batch.select(Message, "delivery_id = ANY(%s) AND showing IN ('live', 'taken')", list(cutoffs))
    marks = [message for message in batch.held(Message) if message.showing in (Showing.LIVE, Showing.TAKEN)]
    return [mark for mark in marks if mark.number <= cutoffs.get(mark.delivery_id, 0)]


def _read_balances(batch: Batch, delivery_ids: set[str]) -> dict[str, Balance]:
    held = batch.held(Message)
    unsent = sql.run(UNSENT, list(delivery_ids), [message.id for message in held])
    unsent += [(m.number, m.delivery_id, m.type, m.state, m.code) for m in held if m.state not in ("sent", "cancelled")]
    balances: dict[str, Balance] = defaultdict(Balance)
    # The failure that is shown is the latest, and that of speech before that of any cleanup.
    for _, delivery_id, type, state, code in sorted(unsent, key=lambda row: (row[2] in SPEECH, row[0])):
        if type in MARKS:
            continue
        if state == Message.State.FAILED:
            balances[delivery_id].failure = code
        elif type in SPEECH:
            balances[delivery_id].speech = True
        else:
            balances[delivery_id].cleanup = True
    return balances


def _tidy(batch: Batch, mark: Message, balance: Balance) -> None:
    """Move a mark that is no longer wanted one step towards being gone."""
    if mark.state == Message.State.PENDING:
        close_message(mark, Message.State.CANCELLED)
    if mark.state == Message.State.SENDING:
        balance.cleanup = True
    elif not mark.may_be_seen:
        mark.showing = Showing.CLEARED
    elif not balance.speech:  # until then, speech may still take the placeholder's place
        mark.showing = Showing.CLEARED
        if _needs_cleanup(batch, mark, balance):
            # A try with an unknown outcome could land after its own cleanup, so wait it out.
            add_cleanup(batch, mark, mark.receipt, due_at=max(batch.now, mark.lands_by or batch.now))
            balance.cleanup = True


def _needs_cleanup(batch: Batch, mark: Message, balance: Balance) -> bool:
    transport = batch.channels[mark.channel_id].transport
    if mark.type == MessageType.REACTION or transport.edits:
        return True
    # A program takes its own placeholder down, if it hears the ending.
    unheard = balance.failure or batch.get(DeliveryRecord, mark.delivery_id).abandoned
    return bool(unheard) and not transport.progress_repeat_seconds


def _state_of(delivery: DeliveryRecord, balance: Balance) -> State:
    # After giving up, the cleanup is likely to wait as long again, and must not hide the failure meanwhile.
    if balance.speech or (balance.cleanup and balance.failure != GAVE_UP):
        return State.PENDING
    if delivery.abandoned:
        return State.CANCELLED
    if balance.failure:
        return State.FAILED
    return State.DELIVERED if delivery.ended else State.OPEN


def _settle(batch: Batch, delivery: DeliveryRecord, balance: Balance) -> None:
    state = _state_of(delivery, balance)
    settled = not (balance.speech or balance.cleanup) and (delivery.ended or delivery.abandoned)
    if state != delivery.state:
        batch.note(f"delivery.{state}", delivery=delivery.id, turn=delivery.turn_id, code=balance.failure)
    delivery.state, delivery.code = state, balance.failure
    delivery.failed_at = (delivery.failed_at or batch.now) if state == State.FAILED else None
    delivery.settled_at = (delivery.settled_at or batch.now) if settled else None
