"""A few threads for work that blocks. Each keeps a connection to the database, once it has needed one."""

import asyncio
import select
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from django.db import OperationalError, connection

from outbox.db.outages import OUTAGE, Locked

Result = TypeVar("Result")

# As long as a job waits for a connection or for SQLite's lock. With no limit, an outage would grow the queue for ever.
QUEUE_SECONDS = 5


class Threads:
    def __init__(self, name: str, count: int, set_up: Callable[[], None] | None = None) -> None:
        self._idle = [ThreadPoolExecutor(1, name, set_up) for _ in range(count)]
        self._free = asyncio.Semaphore(count)
        self.cut_off = False  # a job has found the database out of reach since this was last cleared

    async def run(self, job: Callable[[], Result]) -> Result:
        try:
            async with asyncio.timeout(QUEUE_SECONDS) if self._free.locked() else nullcontext():
                await self._free.acquire()
        except TimeoutError as error:
            self.cut_off = True
            raise OperationalError("no thread came free") from error
        thread = self._idle.pop()  # the last one used: its caches are warm, SQLite's above all
        lost_its_connection = False
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, _run_connected, job)
        except OUTAGE as error:
            lost_its_connection = not isinstance(error, Locked)
            self.cut_off |= lost_its_connection
            raise
        finally:
            # The server may have none to spare, so those that still have one go first.
            self._idle.insert(0 if lost_its_connection else len(self._idle), thread)
            self._free.release()


def _run_connected(job: Callable[[], Result]) -> Result:
    if _has_been_ended():
        connection.close()
    try:
        return job()
    except OUTAGE as error:
        if not isinstance(error, Locked):
            connection.close()
        raise


def _has_been_ended() -> bool:
    """PostgreSQL says nothing on an idle connection, but for goodbye. So this needs no round trip."""
    if connection.vendor != "postgresql" or not (raw := connection.connection):
        return False
    if raw.closed:
        return True
    poller = select.poll()
    poller.register(raw, select.POLLIN)
    return bool(poller.poll(0))
