"""Give a running agent the messages that its sender has written since the claim."""

from collections.abc import Collection

from outbox.db.batch import Batch
from outbox.ids import digest
from outbox.models import Conversation
from turns import queries
from turns.lifecycle import merging
from turns.lifecycle.journal import journal_of
from turns.lifecycle.locking import merged_turns, transport_of
from turns.models import Turn
from turns.runners.messages import Said

EMPTY_TAKES_KEPT = 100  # an agent may look for ever, and its turn must not grow


def waiting(batch: Batch, turn: Turn) -> list[str]:
    """The turns that a take would give. A replay gets only what it had taken by then, until it has caught up."""
    if (journal := journal_of(batch, turn)) and (journal.owed or journal.behind):
        owed = [one for one in merged_turns(batch, turn) if one.id in journal.owed]
        if owed and journal.takes.get(owed[0].id, 0) <= journal.reached:
            return [one.id for one in owed if one.take_key == owed[0].take_key]
        return []
    if (
        transport_of(batch, turn).while_busy != "steer"
        or batch.get(Conversation, turn.conversation_id).queued_turns < 2
    ):
        return []
    batch.flush()  # an earlier call in this batch may have taken some
    return merging.burst_behind(batch, turn).turn_ids


def take(batch: Batch, turn: Turn, key: str) -> list[Said]:
    empty, key_digest, journal = turn.empty_takes.split(), digest(key), journal_of(batch, turn)
    if key_digest not in empty and not _taken(batch, turn, key):
        if not (turn_ids := waiting(batch, turn)):
            if transport_of(batch, turn).while_busy == "steer":
                turn.empty_takes = " ".join([*empty, key_digest][-EMPTY_TAKES_KEPT:])
        elif journal and journal.owed:
            for pk in turn_ids:
                batch.get(Turn, pk).take_key = key
        else:
            merging.merge(batch, turn, turn_ids, key)
            batch.get(Conversation, turn.conversation_id).open_burst = None
            if journal:
                journal.takes = journal.takes | dict.fromkeys(turn_ids, journal.reached)
    taken = _taken(batch, turn, key)
    if journal:
        journal.owed = [pk for pk in journal.owed if batch.get(Turn, pk).take_key != key]
    return taken


def _taken(batch: Batch, turn: Turn, key: str) -> list[Said]:
    return [one.said for one in merged_turns(batch, turn) if one.take_key == key]


def with_news(lease_ids: Collection[str]) -> list[str]:
    """Those of these leases that have ended, or probably have something to take. One query, and no lock."""
    return [pk for (pk,) in queries.STEERED_LEASES(ids=list(lease_ids))]
