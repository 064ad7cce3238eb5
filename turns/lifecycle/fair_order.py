"""The order in which an agent gets its turns: channel by channel, and within a channel sender by sender.

A turn gets its round when it becomes first in its conversation: the round after its sender's last due turn or, if there
is none, after the round that is being served. So whoever has 600 turns due delays a newcomer by two of them.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from itertools import count

from outbox.db import sql
from outbox.db.batch import Batch
from outbox.db.claiming import Candidate, unclaimable

PROMOTE = """
    UPDATE turns_turn SET due_at = %s, round = head.round FROM (
        SELECT id, row_number() OVER (PARTITION BY channel_id, sender ORDER BY accepted_at) + coalesce(
            (SELECT max(round) FROM turns_turn
             WHERE channel_id = turn.channel_id AND sender = turn.sender AND due_at IS NOT NULL),
            (SELECT min(round) FROM turns_turn
             WHERE agent = turn.agent AND channel_id = turn.channel_id AND due_at IS NOT NULL),
            0
        ) AS round
        FROM turns_turn turn WHERE state = 'accepted' AND due_at IS NULL AND NOT held AND id = ANY(ARRAY(
            SELECT (SELECT id FROM turns_turn WHERE conversation_id = lane.id AND place IS NOT NULL
                    ORDER BY place LIMIT 1)
            FROM outbox_conversation lane WHERE lane.id = ANY(%s)
        ))
    ) head WHERE turns_turn.id = head.id
"""
DUE = """
    SELECT channel_id, round, due_at, due.id, conversation_id, octet_length(text)
    FROM outbox_channel channel CROSS JOIN turns_turn due
    WHERE NOT paused AND NOT EXISTS (SELECT 1 FROM turns_agenthold WHERE id = %s) AND due.id = ANY(ARRAY(
        SELECT id FROM turns_turn
        WHERE agent = %s AND channel_id = channel.id AND due_at <= %s AND NOT (id = ANY(%s)) {}
        ORDER BY round, due_at LIMIT %s
    ))
"""

_served_at: dict[tuple[str, int], int] = {}  # by this process, for each agent and channel
_ticks = count(1)


def promote_heads(batch: Batch, conversation_ids: set[str]) -> None:
    """Only the first turn in each lane is due, so a backlog slows no claim."""
    sql.run(PROMOTE, batch.now, list(conversation_ids))


def next_in_order(agent: str, limit: int, now: datetime, condition: str = "") -> list[Candidate]:
    channels: dict[int, list[Candidate]] = defaultdict(list)
    for channel_id, _, _, *found in sorted(sql.run(DUE.format(condition), agent, agent, now, unclaimable.ids(), limit)):
        channels[channel_id].append(Candidate(*found))
    queues = [channels[pk] for pk in sorted(channels, key=lambda pk: _served_at.get((agent, pk), 0))]
    return [queue[place] for place in range(limit if queues else 0) for queue in queues if place < len(queue)][:limit]


def note_served(agent: str, channel_ids: Iterable[int]) -> None:
    _served_at.update({(agent, pk): next(_ticks) for pk in channel_ids})
