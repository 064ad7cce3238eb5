"""In the agent's process: take a call's further messages, and know which of them the function never got."""

import asyncio
import threading
import time
import uuid
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from raven_reliability.agents.python.line import Line
from raven_reliability.client import LeaseLost
from turns.runners.base import Run
from turns.runners.messages import Said
from turns.runners.verbs import LeaseStatus, Renew, Take, Took

WATCH = Renew(wait=30)


class Inbox:
    """Any thread may use it, on any event loop. A `take` may be cancelled at any point."""

    def __init__(self, run: Run, line: Line) -> None:
        self._run, self._line, self._lock = run, line, threading.Lock()
        self._taking: Future[Took] | None = None  # stays until its messages have been handed to the function
        self._watching: Future[LeaseStatus] | None = None
        self._closed: Future[None] = Future()
        self._closed.set_running_or_notify_cancel()  # so that only `close` can end it

    async def take(self, wait: float) -> list[Said]:
        until = time.monotonic() + wait
        while not (messages := await self._look()) and (seconds_left := until - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds_left):
                    await asyncio.wrap_future(self._news())
        return messages

    def close(self) -> None:
        """Hand over nothing more."""
        with self._lock:
            if not self._closed.done():
                self._closed.set_result(None)

    async def unread(self) -> list[str]:
        """Call after `close`. A take that is under way may have been committed, so it is waited for."""
        if self._taking:
            with suppress(Exception):  # it was refused, and took nothing
                return [message["turn_id"] for message in (await asyncio.wrap_future(self._taking)).items]
        return []

    async def _look(self) -> list[Said]:
        with self._lock:
            self._check_open()
            if not self._run.steerable:
                return []
            taking = self._taking = self._taking or self._line.ask(self._run.lease_id, Take(key=uuid.uuid4().hex))
        with suppress(Exception):  # raised below
            await asyncio.wrap_future(taking)
        with self._lock:
            self._check_open()
            if self._taking is not taking:  # another thread or task has got these
                return []
            self._taking = None
        return taking.result().items

    def _news(self) -> Future[Any]:
        """Done when another look is worthwhile. All waits share one, so that those given up do not pile up."""
        if not self._run.steerable:
            return self._closed
        with self._lock:
            if not self._watching or self._watching.done():
                self._watching = self._line.ask(self._run.lease_id, WATCH)
            return self._watching

    def _check_open(self) -> None:
        if self._closed.done():
            raise LeaseLost
