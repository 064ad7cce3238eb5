"""The I/O thread: every run and send is an asyncio task on it. It never touches the database."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from aiohttp import ClientSession
from django.conf import settings

from outbox.base.http import open_session

log = logging.getLogger("raven_reliability.worker")

Job = Callable[[ClientSession], Coroutine[Any, Any, None]]


class Tasks:
    """Its public methods are for the loop's thread."""

    def __init__(self) -> None:
        self._running: dict[str, asyncio.Task[None]] = {}
        self._unanswered_pings = 0
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="io", daemon=True)
        self._thread.start()
        self._ready.wait()

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self, jobs: dict[str, Job]) -> None:
        if jobs:
            self._events.call_soon_threadsafe(self._start, jobs)

    def cancel(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._events.call_soon_threadsafe(self._cancel, key)

    def ping(self) -> int:
        """Return how many pings in a row went unanswered. Counting them, a pause of the whole process is no stall."""
        unanswered, self._unanswered_pings = self._unanswered_pings, self._unanswered_pings + 1
        self._events.call_soon_threadsafe(setattr, self, "_unanswered_pings", 0)
        return unanswered

    def close(self) -> None:
        """Cancel whatever is left."""
        self._events.call_soon_threadsafe(self._closed.set)
        self._thread.join(timeout=2)

    async def _serve(self) -> None:
        self._events, self._closed = asyncio.get_running_loop(), asyncio.Event()
        # Connecting gets only part of a send's time, so that its timeout proves that nothing was sent.
        async with open_session(min(5, settings.SEND_TIMEOUT_SECONDS / 2)) as self._http:
            for runner in settings.AGENTS.values():
                runner.prepare()
            self._ready.set()
            await self._closed.wait()
            for task in self._running.values():
                task.cancel()
            await asyncio.gather(*self._running.values(), return_exceptions=True)

    def _start(self, jobs: dict[str, Job]) -> None:
        for key, job in jobs.items():
            self._running[key] = asyncio.create_task(job(self._http), name=key)
            self._running[key].add_done_callback(self._forget)

    def _cancel(self, key: str) -> None:
        if task := self._running.get(key):
            task.cancel()

    def _forget(self, task: asyncio.Task[None]) -> None:
        if self._running.get(task.get_name()) is task:
            del self._running[task.get_name()]
        if not task.cancelled() and (error := task.exception()):
            log.error("task.crashed", exc_info=error)
