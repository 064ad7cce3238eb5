"""Give a running agent the messages that its sender has written since the claim."""

from collections.abc import Collection

from outbox.db.batch import Batch
from outbox.ids import digest
from outbox.models import Conversation
from turns import queries
from turns.lifecycle import merging
from turns.lifecycle.locking import merged_turns, transport_of
from turns.models import Turn
from turns.runners.messages import Said

EMPTY_TAKES_KEPT = 100  # an agent may look for ever, and its turn must not grow


def waiting(batch: Batch, turn: Turn) -> list[str]:
    """The turns that a take would merge."""
    if (
        transport_of(batch, turn).while_busy != "steer"
        or batch.get(Conversation, turn.conversation_id).queued_turns < 2
    ):
        return []
    batch.flush()  # an earlier call in this batch may have taken some
    return merging.burst_behind(batch, turn).turn_ids


def take(batch: Batch, turn: Turn, key: str) -> list[Said]:
    empty, key_digest = turn.empty_takes.split(), digest(key)
    if key_digest not in empty and not _taken(batch, turn, key):
        if turn_ids := waiting(batch, turn):
            merging.merge(batch, turn, turn_ids, key)
            batch.get(Conversation, turn.conversation_id).open_burst = None
        elif transport_of(batch, turn).while_busy == "steer":
            turn.empty_takes = " ".join([*empty, key_digest][-EMPTY_TAKES_KEPT:])
    return _taken(batch, turn, key)


def _taken(batch: Batch, turn: Turn, key: str) -> list[Said]:
    return [one.said for one in merged_turns(batch, turn) if one.take_key == key]


def with_news(lease_ids: Collection[str]) -> list[str]:
    """Those of these leases that have ended, or probably have something to take. One query, and no lock."""
    return [pk for (pk,) in queries.STEERED_LEASES(ids=list(lease_ids))]
