"""Lock turns and leases, and read what goes with them."""

from collections.abc import Sequence

from outbox.db.batch import Batch
from outbox.models import DeliveryRecord
from outbox.transport import Transport
from turns import queries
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


def merged_turns(batch: Batch, turn: Turn) -> list[Turn]:
    """Those that share its run, in the order in which they were written."""
    if not turn.has_merged:
        return []
    if turn.id not in batch.whole:  # read them for the batch's other turns too
        others = {one.id for one in batch.held(Turn) if one.has_merged and batch.has_locked(one.conversation_id)}
        batch.load(queries.MERGED_TURNS(ids=list({turn.id} | others - batch.whole)))
        batch.whole |= others
    return sorted((one for one in batch.held(Turn) if one.merged_into == turn.id), key=lambda one: one.number)


def transport_of(batch: Batch, turn: Turn) -> Transport:
    return batch.channels[turn.channel_id].transport
