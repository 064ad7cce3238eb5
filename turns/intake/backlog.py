"""How much a channel takes in, without counting for every message, and what it has had to refuse."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, QuerySet

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.ids import digest
from outbox.models import Channel, Conversation
from turns.models import RefusedMessage, Turn

# Each process admits at most this many between counts, which bounds how far several can overshoot together.
STRIDE = 500
TRUST_SECONDS = 5
LEAST_SHARE = 10
LEAST_COMMANDS = 20  # in a minute
REFUSALS_KEPT_SECONDS = 2 * 86400  # Telegram goes on offering a message for a day


@dataclass
class _Count:
    left: int
    until: float
    full_for: frozenset[str] = frozenset()


class Limit:
    """A limit on some of a channel's turns. What one sender has beyond a tenth of it counts against them alone."""

    def __init__(self, turns: Callable[[datetime], QuerySet[Turn]], least: int = 1) -> None:
        self._turns, self._least = turns, least
        self.counts: dict[tuple[int, int], _Count] = {}

    def has_place(self, batch: Batch, channel: Channel, sender: str) -> bool:
        count = self._count(batch, channel)
        return count.left > 0 and sender not in count.full_for

    def is_full_for_all(self, batch: Batch, channel: Channel) -> bool:
        return self._count(batch, channel).left <= 0

    def take_place(self, batch: Batch, channel: Channel, sender: str) -> bool:
        if not self.has_place(batch, channel, sender):
            return False
        count = self.counts[channel.id, channel.transport.max_waiting_turns]
        count.left -= 1
        if count.left <= 0:
            count.until = 0
        return True

    def _count(self, batch: Batch, channel: Channel) -> _Count:
        key = (channel.id, channel.transport.max_waiting_turns)
        if key not in self.counts or self.counts[key].until <= time.monotonic():
            batch.flush()
            began = time.monotonic()
            left, full_for = _places(self._turns(batch.now).filter(channel=channel), max(key[1], self._least))
            ended = time.monotonic()
            # While it is full, a flood of refusals spends at most a third of the time counting.
            trusted = TRUST_SECONDS if left > 0 and not full_for else 2 * (ended - began)
            self.counts[key] = _Count(min(left, STRIDE), ended + trusted, full_for)
        return self.counts[key]


def _places(turns: QuerySet[Turn], limit: int) -> tuple[int, frozenset[str]]:
    """How many more fit, and whose do not."""
    if (left := limit - turns.count()) > 0:
        return left, frozenset()
    share = max(math.ceil(limit / 10), LEAST_SHARE)
    heavy = dict(turns.values_list("sender").annotate(held=Count("*")).filter(held__gte=share))
    return min(left + sum(held - share for held in heavy.values()), share), frozenset(heavy)


waiting = Limit(lambda now: Turn.objects.filter(deadline_at__isnull=False, state=Turn.State.ACCEPTED))
# They wait for no agent, so a full backlog is no reason to refuse them. Each still costs rows and a message.
commands = Limit(
    lambda now: Turn.objects.filter(accepted_at__gt=clock.after(now, -60), reason__in=["command", "unreadable"]),
    LEAST_COMMANDS,
)


def note_refused(batch: Batch, conversation_id: str, sender: str, key_digest: str) -> None:
    refused = RefusedMessage(id=key_digest, sender_digest=digest(conversation_id, sender), refused_at=batch.now)
    RefusedMessage.objects.bulk_create([refused], ignore_conflicts=True)


def still_to_come(conversation_id: str, sender: str) -> QuerySet[RefusedMessage]:
    theirs = RefusedMessage.objects.filter(sender_digest=digest(conversation_id, sender), stopped=False)
    return theirs.exclude(id__in=Turn.objects.filter(key_digest__in=theirs.values("id")).values("key_digest"))


def stop_refused(conversation: Conversation, sender: str) -> bool:
    """Returns whether the sender had any message that is still to come."""
    stopped = bool(still_to_come(conversation.id, sender).update(stopped=True))
    conversation.stopped_early |= stopped
    return stopped


def was_stopped(conversation: Conversation, key_digest: str) -> bool:
    return conversation.stopped_early and RefusedMessage.objects.filter(id=key_digest, stopped=True).exists()


def forget_refusals(now: datetime) -> int:
    old = RefusedMessage.objects.filter(refused_at__lt=clock.after(now, -REFUSALS_KEPT_SECONDS))
    ids = list(old.values_list("id", flat=True)[:STRIDE])
    return RefusedMessage.objects.filter(id__in=ids).delete()[0] if ids else 0
