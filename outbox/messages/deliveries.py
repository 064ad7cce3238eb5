"""Before each commit, bring every touched delivery in line with its messages.

This is the only code that queues an indicator's ordinary cleanup, assigns a delivery's state or makes a message due,
so no transition can forget one of them.
"""

from collections import defaultdict
from dataclasses import dataclass

from outbox.db import queries
from outbox.db.batch import Batch
from outbox.messages.adding import add_cleanup
from outbox.messages.progress import withdrawn_indicators
from outbox.messages.states import move
from outbox.models import DeliveryRecord, Message
from outbox.transport import INDICATORS, ORDERED, MessageType

State = DeliveryRecord.State
Showing = Message.Showing

GAVE_UP = "gave_up"
OVER = {Message.State.SENT, Message.State.WITHDRAWN, Message.State.CANCELLED}


@dataclass
class Balance:
    """What a delivery still owes."""

    ordered: bool = False
    cleanup: bool = False
    failure: str = ""


def lock_delivery(batch: Batch, delivery_id: str) -> DeliveryRecord:
    return batch.lock_rows(DeliveryRecord, [delivery_id])[0]


def touch(batch: Batch, delivery_id: str) -> None:
    """Call after changing a delivery or any of its messages."""
    batch.before_write(_reconcile, delivery_id)


def fail(batch: Batch, message: Message, code: str) -> None:
    """Fail a message and the rest of its reply. Later replies go on."""
    move(message, Message.State.FAILED, code)
    if left := message.count - message.index - 1:
        rest = Message.objects.filter(delivery=message.delivery_id, number__gt=message.number)
        for chunk in batch.load(rest.filter(number__lte=message.number + left)):
            if chunk.state == Message.State.PENDING:
                move(chunk, Message.State.FAILED, code)
    touch(batch, message.delivery_id)


def _reconcile(batch: Batch, delivery_ids: set[str]) -> None:
    batch.fetch(DeliveryRecord, delivery_ids)
    deliveries = [batch.get(DeliveryRecord, pk) for pk in delivery_ids]
    balances = _read_balances(batch, delivery_ids)
    for indicator in withdrawn_indicators(batch, deliveries):
        _tidy(batch, indicator, balances[indicator.delivery_id])
    for delivery in deliveries:
        _settle(batch, delivery, balances[delivery.id])
        batch.after_write(_make_first_due, delivery.conversation_id)


def _make_first_due(batch: Batch, conversation_ids: set[str]) -> None:
    """Only the first message in each queue is due, so a backlog slows no claim."""
    queries.MAKE_FIRST_MESSAGES_DUE(now=batch.now, conversation_ids=list(conversation_ids))


def _read_balances(batch: Batch, delivery_ids: set[str]) -> dict[str, Balance]:
    held = batch.held(Message)
    unsent = queries.UNSENT_MESSAGES(delivery_ids=list(delivery_ids), but_not=[message.id for message in held])
    unsent += [(m.number, m.delivery_id, m.type, m.state, m.code) for m in held if m.state not in OVER]
    balances: dict[str, Balance] = defaultdict(Balance)
    # The failure that is shown is the latest, and that of an ordered message before that of any cleanup.
    for _, delivery_id, type, state, code in sorted(unsent, key=lambda row: (row[2] in ORDERED, row[0])):
        if type in INDICATORS:
            continue
        if state == Message.State.FAILED:
            balances[delivery_id].failure = code
        elif type in ORDERED:
            balances[delivery_id].ordered = True
        else:
            balances[delivery_id].cleanup = True
    return balances


def _tidy(batch: Batch, indicator: Message, balance: Balance) -> None:
    """Move an indicator that is no longer wanted, or a closed question's buttons, one step towards being gone."""
    if indicator.is_ordered and indicator.queued_at:
        return  # the question is still on its way
    if indicator.state == Message.State.PENDING:
        move(indicator, Message.State.CANCELLED)
    if indicator.state == Message.State.SENDING:
        balance.cleanup = True
    elif not indicator.may_be_seen:
        indicator.showing = Showing.CLEARED
    elif not balance.ordered:  # until then, the reply may still take the placeholder's place
        indicator.showing = Showing.CLEARED
        if _needs_cleanup(batch, indicator, balance):
            # A try with an unknown outcome could land after its own cleanup, so wait it out.
            add_cleanup(batch, indicator, indicator.receipt, due_at=max(batch.now, indicator.lands_by or batch.now))
            balance.cleanup = True


def _needs_cleanup(batch: Batch, indicator: Message, balance: Balance) -> bool:
    transport = batch.channels[indicator.channel_id].transport
    if indicator.type != MessageType.PROGRESS or transport.edits:
        return True
    # A program takes its own placeholder down, if it hears the ending.
    unheard = balance.failure or batch.get(DeliveryRecord, indicator.delivery_id).abandoned
    return bool(unheard) and not transport.progress_repeat_seconds


def _state_of(delivery: DeliveryRecord, balance: Balance) -> State:
    # After giving up, the cleanup is likely to wait as long again, and must not hide the failure meanwhile.
    if balance.ordered or (balance.cleanup and balance.failure != GAVE_UP):
        return State.PENDING
    if delivery.abandoned:
        return State.CANCELLED
    if balance.failure:
        return State.FAILED
    return State.DELIVERED if delivery.ended else State.OPEN


def _settle(batch: Batch, delivery: DeliveryRecord, balance: Balance) -> None:
    state = _state_of(delivery, balance)
    settled = not (balance.ordered or balance.cleanup) and (delivery.ended or delivery.abandoned)
    if state != delivery.state:
        batch.note(f"delivery.{state}", delivery=delivery.id, turn=delivery.turn_id, code=balance.failure)
    delivery.state, delivery.code = state, balance.failure
    delivery.failed_at = (delivery.failed_at or batch.now) if state == State.FAILED else None
    delivery.settled_at = (delivery.settled_at or batch.now) if settled else None
