"""The order in which an agent gets its turns: channel by channel, and within a channel sender by sender.

A turn gets its round when it becomes first in its conversation: the round after its sender's last due turn or, if there
is none, after the round that is being served. So whoever has 600 turns due delays a newcomer by two of them.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from itertools import count

from django.conf import settings

from outbox.db.batch import Batch
from outbox.db.claiming import Candidate, unclaimable
from turns import queries

_served_at: dict[tuple[str, int], int] = {}  # by this process, for each agent and channel
_ticks = count(1)


def make_first_due(batch: Batch, conversation_ids: set[str]) -> None:
    """Only the first turn in each queue is due, so a backlog slows no claim."""
    queries.MAKE_FIRST_TURNS_DUE(now=batch.now, conversation_ids=list(conversation_ids))


def next_in_order(agent: str, limit: int, now: datetime, only_unlocked: bool) -> list[Candidate]:
    channels: dict[int, list[Candidate]] = defaultdict(list)
    due = queries.due_turns(only_unlocked)(
        agent=agent, channels=list(settings.CHANNELS), now=now, set_aside=unclaimable.ids(), limit=limit
    )
    for channel_id, _, _, *found in sorted(due):
        channels[channel_id].append(Candidate(*found))
    queues = [channels[pk] for pk in sorted(channels, key=lambda pk: _served_at.get((agent, pk), 0))]
    return [queue[place] for place in range(limit if queues else 0) for queue in queues if place < len(queue)][:limit]


def note_served(agent: str, channel_ids: Iterable[int]) -> None:
    _served_at.update({(agent, pk): next(_ticks) for pk in channel_ids})
