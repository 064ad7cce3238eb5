"""Long polls. Waiters hold no thread and make no query: a watcher finds the queues with work, and wakes one of each."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from django.http import HttpRequest

from outbox.db.lock_waits import give_up_at, in_line
from outbox.db.threads import in_thread
from outbox.db.transitions import serving_many
from outbox.db.wakeups import Sleeper

log = logging.getLogger("raven_reliability.longpoll")

MAX_WAIT_SECONDS = 30
LOOK_EVERY_SECONDS = 0.25
REST_SECONDS = 0.02  # between looks, however busy the database is
PEER = "raven_reliability.peer"  # its key in a request's META

Item = TypeVar("Item")


class Peer(Protocol):
    """The other end of a request's connection. Django's test client has none."""

    left: asyncio.Future[None]

    def is_there(self) -> bool:
        """Fresher than `left`, and safe on any thread."""


class WaitingRoom:
    def __init__(self, ready: Callable[[], Iterable[str]]) -> None:
        self._ready = ready
        self._waiters: dict[str, dict[asyncio.Future[None], None]] = defaultdict(dict)  # in order of arrival
        self._empty_at: dict[str, float] = defaultdict(float)  # when the last claim that found nothing began
        self._lock = threading.Lock()
        self._watcher: threading.Thread | None = None

    async def poll(
        self, request: HttpRequest, queue: str, claim: Callable[[], list[Item]], seconds: float
    ) -> list[Item]:
        peer: Peer | None = request.META.get(PEER)
        until = time.monotonic() + seconds
        items = await self._claim(queue, claim, peer)
        while items == [] and await self._wait(queue, until - time.monotonic(), peer):
            if (items := await self._claim(queue, claim, peer)) != []:
                self._wake(queue)  # there may be more, or its caller has left the work to the next
        return items or []

    async def wait(self, request: HttpRequest, queue: str, seconds: float) -> bool:
        """Return whether the queue became ready in that time."""
        return await self._wait(queue, seconds, request.META.get(PEER))

    def queues(self) -> list[str]:
        """Those that someone waits for."""
        with self._lock:
            return [queue for queue, waiters in self._waiters.items() if waiters]

    async def _claim(self, queue: str, claim: Callable[[], list[Item]], peer: Peer | None) -> list[Item] | None:
        """None if the caller has left."""

        def unless_left() -> list[Item] | None:
            with serving_many():
                return claim() if not peer or peer.is_there() else None

        asked_at = time.monotonic()
        async with in_line((self, queue), give_up_at()):
            if self._empty_at[queue] > asked_at:  # so that a thousand polls that arrive together make a few queries
                return []
            began = time.monotonic()
            if (items := await in_thread(unless_left)) == []:
                self._empty_at[queue] = began
            return items

    async def _wait(self, queue: str, seconds: float, peer: Peer | None) -> bool:
        if seconds <= 0:
            return False
        woken = asyncio.get_running_loop().create_future()
        with self._lock:
            self._waiters[queue][woken] = None
            if not self._watcher:
                self._watcher = threading.Thread(target=self._watch, name="long-poll-watcher", daemon=True)
                self._watcher.start()
        await asyncio.wait([woken, peer.left] if peer else [woken], timeout=seconds, return_when="FIRST_COMPLETED")
        with self._lock:
            self._waiters[queue].pop(woken, None)
            if not self._waiters[queue]:
                del self._waiters[queue]
        return woken.done()

    def _wake(self, queue: str) -> None:
        # The newest first: an old poll's host may have vanished without a word, and what it claims waits out a lease.
        with self._lock:
            if self._waiters.get(queue):
                woken, _ = self._waiters[queue].popitem()
                woken.get_loop().call_soon_threadsafe(woken.set_result, None)

    def _watch(self) -> None:
        sleeper = Sleeper()
        while self._anyone_waits():
            try:
                sleeper.wait(LOOK_EVERY_SECONDS)
                for queue in self._ready():
                    self._wake(queue)
            except Exception:
                log.exception("longpoll.failed")
                sleeper.hang_up()
                time.sleep(1)
            time.sleep(REST_SECONDS)
        sleeper.close()

    def _anyone_waits(self) -> bool:
        with self._lock:
            if not any(self._waiters.values()):
                self._watcher = None
            return self._watcher is not None
