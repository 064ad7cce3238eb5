"""Keep sends under a platform's rates. It never sleeps: a crash in the wait would make an unknown outcome."""

import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS
from outbox.transport import INDICATORS, Outcome, Outgoing

HUNG_SECONDS = 3  # assume that the platform has counted a call by then, so that a hung call does not delay others
PRUNE_SECONDS = 60


@dataclass(frozen=True)
class Rate:
    """`count` calls in `seconds`, after a `burst` at once. `name` says what shares it, such as one chat."""

    name: str
    count: float
    seconds: float
    burst: int = 1

    @property
    def most(self) -> int:
        """How many the platform may see in any span of `seconds`."""
        return math.ceil(self.count) + self.burst - 1


class Pacer:
    """Each worker paces its own sends. Where several exceed a rate together, the platform's Retry-After is obeyed.

    Each waiting message books a slot, which spreads them out. A slow commit or network can bunch them up again, so
    the calls themselves are counted too. The platform may count a call as late as its answer, so we count it from then.
    """

    def __init__(self) -> None:
        self._booked_until: dict[str, float] = {}
        self._slots: dict[tuple[str, str], float] = {}
        self._counted_until: defaultdict[str, dict[object, float]] = defaultdict(dict)
        self._pruned_at = 0.0

    async def send(self, message: Outgoing, rates: Sequence[Rate], call: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Make the call if it may go now, or else return the `retry` to report. Name the narrowest rate first."""
        now, this_call = time.monotonic(), object()
        self._prune(now)
        for rate in rates:
            if wait := self._wait(message, rate, now):
                return wait
        for rate in rates:
            del self._slots[rate.name, message.key]
            self._counted_until[rate.name][this_call] = now + HUNG_SECONDS + rate.seconds
        try:
            return await call()
        finally:
            for rate in rates:
                self._counted_until[rate.name][this_call] = min(time.monotonic(), now + HUNG_SECONDS) + rate.seconds

    def _wait(self, message: Outgoing, rate: Rate, now: float) -> Outcome | None:
        # An indicator books no future slot, and leaves room for one more call, so that it delays no answer.
        is_indicator = message.type in INDICATORS
        room_at = self._room_at(rate, max(rate.most - is_indicator, 1), now)
        interval, booked_until = rate.seconds / rate.count, max(self._booked_until.get(rate.name, now), now)
        slot = self._slots.get((rate.name, message.key))
        # If its slot has come but there is no room, book another. Otherwise all such messages would retry at once.
        if slot is None or slot <= now < room_at:
            slot = max(booked_until - max(rate.burst - 1 - is_indicator, 0) * interval, now)
            if is_indicator and max(slot, room_at) > now:
                return Outcome(outcome="retry", code="paced")
            self._booked_until[rate.name], self._slots[rate.name, message.key] = booked_until + interval, slot
        if seconds := max(slot, room_at) - now:
            return Outcome(outcome="retry", code="paced", retry_after=min(seconds, LONGEST_RETRY_AFTER_SECONDS))
        return None

    def _room_at(self, rate: Rate, most: int, now: float) -> float:
        counted = {call: until for call, until in self._counted_until[rate.name].items() if until > now}
        self._counted_until[rate.name] = counted
        return now if len(counted) < most else min(*counted.values(), now + rate.seconds)

    def _prune(self, now: float) -> None:
        if now - self._pruned_at > PRUNE_SECONDS:
            self._booked_until = {name: until for name, until in self._booked_until.items() if until > now}
            self._slots = {key: slot for key, slot in self._slots.items() if slot > now - PRUNE_SECONDS}
            for name, counted in list(self._counted_until.items()):
                if all(until <= now for until in counted.values()):
                    del self._counted_until[name]
            self._pruned_at = now
