"""The one thread that looks for work on behalf of every long poll. It runs while anyone waits."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Protocol

from django.db import connection

from outbox.db import clock
from outbox.db.sql import use_for_hot_paths
from outbox.db.wakeups import Sleeper

log = logging.getLogger("raven_reliability.longpoll")

LOOK_EVERY_SECONDS = 0.25
# However busy the database is, looks are this far apart on average. The few commits of a lone turn need not wait.
REST_SECONDS, LOOKS_WITHOUT_REST = 0.02, 12


class Room(Protocol):
    is_urgent: bool

    def look(self, now: datetime) -> None: ...


class Watcher:
    def __init__(self) -> None:
        self._waiting: Counter[Room] = Counter()
        self._lock = threading.Lock()
        self.thread: threading.Thread | None = None

    @contextmanager
    def watching(self, room: Room) -> Iterator[None]:
        with self._lock:
            self._waiting[room] += 1
            if not self.thread:
                self._sleeper = Sleeper()
                self.thread = threading.Thread(target=self._watch, args=[self._sleeper], name="long-poll-watcher")
                self.thread.daemon = True
                self.thread.start()
            self._sleeper.wake()  # work may have come since this waiter looked for itself
        try:
            yield
        finally:
            with self._lock:
                self._waiting[room] -= 1

    def _watch(self, sleeper: Sleeper) -> None:
        rested_at = looked_at_all_at = 0.0
        use_for_hot_paths()
        while self._anyone_waits():
            try:
                sleeper.wait(LOOK_EVERY_SECONDS)
                if at_all := time.monotonic() - looked_at_all_at >= LOOK_EVERY_SECONDS:
                    looked_at_all_at = time.monotonic()
                now = clock.now()
                for room in list(self._waiting):
                    if room.is_urgent or at_all:
                        room.look(now)
            except Exception:
                log.exception("longpoll.failed")
                connection.close()
                time.sleep(1)
            rested_at = max(rested_at, time.monotonic() - LOOKS_WITHOUT_REST * REST_SECONDS) + REST_SECONDS
            time.sleep(max(rested_at - time.monotonic(), 0))
        sleeper.close()

    def _anyone_waits(self) -> bool:
        with self._lock:
            if not self._waiting.total():
                self.thread = None
            return self.thread is not None


watcher = Watcher()
