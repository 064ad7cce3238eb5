"""Take over at once from the workers of this host that are proved dead."""

import time

from outbox.db import clock
from raven_reliability.serving import presence
from turns.intake.listener_state import release_listeners
from turns.recovery.sweep import cut_short

LOOK_EVERY_SECONDS = 0.1


class Takeover:
    def __init__(self) -> None:
        self._next_look_at = 0.0
        self._seen: set[str] = set()

    def look(self) -> bool:
        """Returns whether a worker has died since the last look."""
        if time.monotonic() < self._next_look_at:
            return False
        self._next_look_at = time.monotonic() + LOOK_EVERY_SECONDS
        dead = set(presence.dead())
        for holder in dead:
            release_listeners(holder)
            # Again and again until nothing is left: a row may be locked, or a grace after an outage may renew it.
            if not cut_short(holder, clock.now()):
                presence.forget(holder)
        new, self._seen = dead - self._seen, dead
        return bool(new)
