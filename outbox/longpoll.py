"""Long polls on a threaded server, such that they cannot starve acceptance.

Waiters are few, hold no database connection and make no queries. One watcher asks which queues have work,
and wakes one waiter of each.
"""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from django.db import connection
from django.http import HttpResponse

from outbox.wakeups import Alarm

log = logging.getLogger("raven_reliability.longpoll")

MAX_WAITERS = 128
MAX_WAIT_SECONDS = 30
LOOK_EVERY_SECONDS = 0.25
REST_SECONDS = 0.02  # between looks, however busy the database is

Item = TypeVar("Item")
_seats = threading.Semaphore(MAX_WAITERS)


class WaitingRoom:
    def __init__(self, ready: Callable[[], Iterable[str]]) -> None:
        self._ready = ready
        self._waiters: dict[str, deque[threading.Event]] = defaultdict(deque)
        self._lock = threading.Lock()
        self._watcher: threading.Thread | None = None

    def poll(self, queue: str, claim: Callable[[], list[Item]], seconds: float, response: HttpResponse) -> list[Item]:
        until = time.monotonic() + seconds
        if (items := claim()) or not seconds:
            return items
        if not _seats.acquire(blocking=False):
            response["Retry-After"] = "1"
            return []
        try:
            while not items and self._wait(queue, until - time.monotonic()):
                items = claim()
        finally:
            _seats.release()
        if items:
            self._wake(queue)  # there may be more
        return items

    def _wait(self, queue: str, seconds: float) -> bool:
        if seconds <= 0:
            return False
        connection.close()
        woken = threading.Event()
        with self._lock:
            self._waiters[queue].append(woken)
            if not self._watcher:
                self._watcher = threading.Thread(target=self._watch, name="long-poll-watcher", daemon=True)
                self._watcher.start()
        woken.wait(seconds)
        with self._lock, suppress(ValueError):
            self._waiters[queue].remove(woken)
        return woken.is_set()

    def _wake(self, queue: str) -> None:
        # The newest first: an old poll's caller may have gone, and what it claims would wait out a lease.
        with self._lock:
            if self._waiters[queue]:
                self._waiters[queue].pop().set()

    def _watch(self) -> None:
        alarm = Alarm()
        while self._anyone_waits():
            try:
                alarm.wait(LOOK_EVERY_SECONDS)
                for queue in self._ready():
                    self._wake(queue)
            except Exception:
                log.exception("longpoll.failed")
                connection.close()
                time.sleep(1)
            time.sleep(REST_SECONDS)
        alarm.close()

    def _anyone_waits(self) -> bool:
        with self._lock:
            if not any(self._waiters.values()):
                self._watcher = None
            return self._watcher is not None
