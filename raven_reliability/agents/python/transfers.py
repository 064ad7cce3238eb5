"""In the worker: the files that one call is reading or storing. Its process asks for one step of each at a time."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from typing import Any

from outbox.base.content import Attached
from turns.runners.verbs import Line


class Transfers:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._reading: dict[str, AsyncIterator[bytes]] = {}
        self._writing: dict[str, Upload] = {}

    async def step(self, step: list[Any]) -> Any:
        match step:
            case ["read", key, file_id]:
                pieces = self._reading.pop(key, None) or self._line.files.read(file_id)
                if piece := await anext(pieces, b""):
                    self._reading[key] = pieces
                return b64encode(piece).decode()
            case ["begin", key, name, type, size]:
                self._writing[key] = Upload(self._line, name, type, size)
            case ["write", key, piece]:
                await self._writing[key].add(b64decode(piece))
            case ["finish", key]:
                return await self._writing.pop(key).finish()
        return None

    def close(self) -> None:
        """What was half stored expires."""
        for upload in self._writing.values():
            upload.stored.cancel()


class Upload:
    def __init__(self, line: Line, name: str, type: str, size: int) -> None:
        self._pieces = asyncio.Queue[bytes](maxsize=1)
        self.stored = asyncio.create_task(line.files.write(name, type, self._arriving(), size))

    async def add(self, piece: bytes) -> None:
        """Waits for room, or raises the store's refusal."""
        put = asyncio.create_task(self._pieces.put(piece))
        try:
            await asyncio.wait([put, self.stored], return_when=asyncio.FIRST_COMPLETED)
        finally:
            put.cancel()
        if self.stored.done():
            self.stored.result()

    async def finish(self) -> Attached:
        try:
            await self.add(b"")
            return await self.stored
        finally:
            self.stored.cancel()

    async def _arriving(self) -> AsyncIterator[bytes]:
        while piece := await self._pieces.get():
            yield piece
