"""Long polls. Waiters hold no thread and make no query: a watcher finds the queues with work, and wakes one of each."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Protocol, TypeVar

from django.http import HttpRequest

from outbox.api.watching import watcher
from outbox.db.lock_waits import give_up_at, in_line
from outbox.db.threads import in_thread
from outbox.db.transitions import serving_many

MAX_WAIT_SECONDS = 30
PEER = "raven_reliability.peer"  # its key in a request's META

Item = TypeVar("Item")


class Peer(Protocol):
    """The other end of a request's connection. Django's test client has none."""

    left: asyncio.Future[None]

    def is_there(self) -> bool:
        """Fresher than `left`, and safe on any thread."""


class WaitingRoom:
    def __init__(self, ready: Callable[[list[str], datetime], Iterable[str]], *, is_urgent: bool = True) -> None:
        """`ready` is given the queues that someone waits for. A room that is not urgent is looked at less often."""
        self._ready, self.is_urgent = ready, is_urgent
        self._waiters: dict[str, dict[asyncio.Future[None], None]] = defaultdict(dict)  # in order of arrival
        self._empty_at: dict[str, float] = defaultdict(float)  # when the last claim that found nothing began
        self._lock = threading.Lock()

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

    def look(self, now: datetime) -> None:
        """On the watcher's thread."""
        with self._lock:
            queues = [queue for queue, waiters in self._waiters.items() if waiters]
        for queue in self._ready(queues, now) if queues else ():
            self._wake(queue)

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
        with watcher.watching(self):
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
