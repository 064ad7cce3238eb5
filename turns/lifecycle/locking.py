"""Lock turns, move them between states, and keep each lane's head marked."""

from collections.abc import Sequence
from datetime import datetime

from outbox.db.batch import Batch
from outbox.models import Conversation, DeliveryRecord
from turns.lifecycle.fair_order import promote_heads
from turns.models import Lease, Turn


def lock_turns(batch: Batch, ids: Sequence[str]) -> list[Turn]:
    return fetch_turns(batch, [turn.id for turn in batch.lock_rows(Turn, ids)])


def lock_leases(batch: Batch, ids: Sequence[str]) -> list[tuple[Lease, Turn]]:
    leases = batch.lock_rows(Lease, ids)
    return list(zip(leases, fetch_turns(batch, [lease.turn_id for lease in leases]), strict=True))


def fetch_turns(batch: Batch, ids: Sequence[str]) -> list[Turn]:
    batch.fetch(Turn, ids)
    turns = [batch.get(Turn, pk) for pk in ids]
    batch.fetch(DeliveryRecord, [turn.delivery_id for turn in turns])
    return turns


def delivery_of(batch: Batch, turn: Turn) -> DeliveryRecord:
    return batch.get(DeliveryRecord, turn.delivery_id)


def move(batch: Batch, turn: Turn, state: Turn.State, reason: str = "", due_at: datetime | None = None) -> None:
    turn.state, turn.reason, turn.due_at, turn.changed_at = state, reason, due_at, batch.now
    turn.question_message_id, turn.held = None, False
    batch.note(f"turn.{state}", turn=turn.id, run=turn.runs, reason=reason)


def join_lane(batch: Batch, turn: Turn) -> None:
    conversation = batch.get(Conversation, turn.conversation_id)
    turn.place, turn.ahead = conversation.next_number(), conversation.queued_turns
    conversation.queued_turns += 1
    batch.after_write(promote_heads, turn.conversation_id)


def leave_lane(batch: Batch, turn: Turn) -> None:
    if turn.place is not None:
        turn.place = None
        batch.get(Conversation, turn.conversation_id).queued_turns -= 1
        batch.after_write(promote_heads, turn.conversation_id)


def close_lease(batch: Batch, lease: Lease, outcome: str, code: str = "") -> None:
    lease.outcome, lease.code, lease.closed_at, lease.expires_at = outcome, code, batch.now, None


def close_open_lease(batch: Batch, turn: Turn, outcome: str) -> None:
    if turn.state == Turn.State.RUNNING:
        for lease in batch.load(Lease.objects.filter(turn=turn, expires_at__isnull=False)):
            close_lease(batch, lease, outcome)
