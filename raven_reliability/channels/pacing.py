"""Keep sends under a platform's rates. It never sleeps: a crash in the wait would make an unknown outcome."""

import time
from dataclasses import dataclass

from outbox.transport import SPEECH, MessageType, Outcome, Outgoing

STALE_SECONDS = 2  # a slot that was not used by then is given up, or its latecomers would all go at once
PRUNE_SECONDS = 60


@dataclass(frozen=True)
class Rate:
    """`count` calls in `seconds`, of which `burst` may come at once. `name` says what shares it, such as one chat."""

    name: str
    count: float
    seconds: float
    burst: int = 1


class Pacer:
    """Each worker paces its own sends. Where several exceed a rate together, the platform's Retry-After is obeyed."""

    def __init__(self) -> None:
        self._booked_until: dict[str, float] = {}
        self._slots: dict[tuple[str, str], float] = {}
        self._pruned_at = 0.0

    def admit(self, message: Outgoing, *rates: Rate) -> Outcome | None:
        """Return None if it may go now, or else the `retry` to report. Name the narrowest rate first."""
        now = time.monotonic()
        self._prune(now)
        # A mark takes only what is free. If it booked a slot, it would delay the answer that makes it pointless.
        books = message.type in SPEECH or message.type == MessageType.CLEANUP
        for rate in rates:
            slot = self._slots.get((rate.name, message.key), float("-inf"))
            if slot < now - STALE_SECONDS:
                interval, booked_until = rate.seconds / rate.count, max(self._booked_until.get(rate.name, now), now)
                slot = booked_until - (rate.burst - 1) * interval
                if slot > now and not books:
                    return Outcome(outcome="retry", code="paced")
                self._booked_until[rate.name] = booked_until + interval
                self._slots[rate.name, message.key] = slot = max(slot, now)
            if slot > now:
                return Outcome(outcome="retry", code="paced", retry_after=min(slot - now, 86400))
        for rate in rates:
            del self._slots[rate.name, message.key]
        return None

    def _prune(self, now: float) -> None:
        if now - self._pruned_at > PRUNE_SECONDS:
            self._booked_until = {name: until for name, until in self._booked_until.items() if until > now}
            self._slots = {key: slot for key, slot in self._slots.items() if slot > now - STALE_SECONDS}
            self._pruned_at = now
