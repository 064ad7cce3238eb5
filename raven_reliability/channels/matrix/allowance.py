"""All of an account's events count against one rate limit. Keep it for answers."""

import time
from collections.abc import Awaitable, Callable

from outbox.transport import INDICATORS, Outcome, Outgoing
from raven_reliability.channels.answers import Refusal

# Synapse's default: 10 events at once, and then one in 5 s. No homeserver tells a client its own.
BURST, PER_SECOND = 10, 0.2
QUIET_SECONDS = BURST / PER_SECOND
MOST_SPENT_BEFORE_A_DRAFT = 2  # a turn's reaction and its placeholder


class Allowance:
    """This worker's estimate. It holds back only what can be lost without harm."""

    def __init__(self, per_second: float | None) -> None:
        self._per_second = per_second or PER_SECOND
        self._full_at = self._throttled_until = 0.0

    def has_room_for(self, message: Outgoing) -> bool:
        now = time.monotonic()
        if message.type not in INDICATORS:
            return True
        is_redraw, spent = message.target is not None, (self._full_at - now) * self._per_second
        return now >= self._throttled_until and not (is_redraw and spent > MOST_SPENT_BEFORE_A_DRAFT)

    async def spend(self, send: Callable[[], Awaitable[Outcome]]) -> Outcome:
        now = time.monotonic()
        self._full_at = min(max(self._full_at, now) + 1 / self._per_second, now + BURST / self._per_second)
        try:
            return await send()
        except Refusal as refusal:
            if refusal.status == 429:
                self._throttled_until = time.monotonic() + QUIET_SECONDS
            raise
