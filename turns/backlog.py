"""The limit on a channel's unstarted turns, without counting them for every message."""

import time
from dataclasses import dataclass

from outbox.batch import Batch
from outbox.models import Channel
from turns.models import Turn

# Each process admits at most this many between counts, which bounds how far several can overshoot together.
STRIDE = 500
TRUST_SECONDS = 5


@dataclass
class _Room:
    left: int
    until: float


_rooms: dict[tuple[int, int], _Room] = {}


def has_room(batch: Batch, channel: Channel) -> bool:
    key = (channel.id, channel.transport.max_waiting_turns)
    if key not in _rooms or _rooms[key].until <= time.monotonic():
        batch.flush()
        began = time.monotonic()
        waiting = Turn.objects.filter(channel=channel, deadline_at__isnull=False, state=Turn.State.ACCEPTED).count()
        left, ended = min(key[1] - waiting, STRIDE), time.monotonic()
        # While it is full, a flood of refusals spends at most a third of the time counting.
        _rooms[key] = _Room(left, ended + (TRUST_SECONDS if left > 0 else 2 * (ended - began)))
    return _rooms[key].left > 0


def take_room(batch: Batch, channel: Channel) -> bool:
    if not has_room(batch, channel):
        return False
    room = _rooms[channel.id, channel.transport.max_waiting_turns]
    room.left -= 1
    if room.left <= 0:
        room.until = 0
    return True
