"""Move a file's bytes between a stream and the database, from an event loop."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from outbox.base.content import Attached
from outbox.db.outages import OUTAGE
from outbox.files import chunks, expiry
from outbox.ids import new_id

Result = TypeVar("Result")

_gates: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class Streams:
    """`Files`, for one uploader. `run` takes a function to a thread that may use the database."""

    def __init__(self, run: Callable[[Callable[[], Any]], Awaitable[Any]], uploader: str = "") -> None:
        self._run, self._uploader = run, uploader

    async def read(self, file_id: str) -> AsyncIterator[bytes]:
        start, size = 0, await self._run(partial(chunks.size_of, file_id))
        while start < size:
            yield (data := await self._in_turn(partial(chunks.read, file_id, start)))
            start += len(data)

    async def write(self, name: str, type: str, pieces: AsyncIterable[bytes], size: int | None = None) -> Attached:
        file_id, start = new_id(), 0
        await self._run(partial(chunks.begin, file_id, name, type, self._uploader, size or 0))
        try:
            async for data in _in_chunks(pieces):
                await self._in_turn(partial(chunks.append, file_id, start, data))
                start += len(data)
            file: Attached = await self._run(partial(chunks.finish, file_id, start))
            return file
        except Exception:
            with suppress(*OUTAGE):  # then it expires, as after a crash
                while await self._in_turn(partial(expiry.discard_some, file_id)):
                    pass
            raise

    async def _in_turn(self, job: Callable[[], Result]) -> Result:
        """All of a process's transfers together use the database for one chunk at a time, so that text goes between."""
        async with _gates.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            result: Result = await self._run(job)
            return result


async def _in_chunks(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """A slow stream is stored now and then, so that it does not look abandoned."""
    loop, held = asyncio.get_running_loop(), bytearray()
    stored_at = loop.time()
    async for piece in pieces:
        held += piece
        while len(held) >= chunks.CHUNK_BYTES or (held and loop.time() - stored_at > chunks.UNFINISHED_SECONDS / 4):
            yield bytes(held[: chunks.CHUNK_BYTES])
            del held[: chunks.CHUNK_BYTES]
            stored_at = loop.time()
    if held:
        yield bytes(held)
