"""Send stored files inside a JSON request, as base64, without holding any in memory."""

import json
import uuid
from base64 import b64encode
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from outbox.base.content import Attached
from outbox.base.files import Files


@dataclass(frozen=True, repr=False)
class Embedded:
    """Stands for a JSON string: `prefix`, which must need no escape, and then the file."""

    files: Files
    file: Attached
    prefix: str = ""

    def __len__(self) -> int:
        return len(self.prefix) + (int(self.file["size"]) + 2) // 3 * 4

    async def pieces(self) -> AsyncIterator[bytes]:
        yield self.prefix.encode()
        left = b""
        async for piece in self.files.read(self.file["id"]):
            data = left + piece
            whole = len(data) - len(data) % 3
            yield b64encode(data[:whole])
            left = data[whole:]
        yield b64encode(left)


def json_request(body: Any, headers: dict[str, str]) -> dict[str, Any]:
    """The arguments for aiohttp. It has a length, since some servers take no chunked request."""
    embedded: list[Embedded] = []
    sign = uuid.uuid4().hex

    def note(one: Embedded) -> str:
        embedded.append(one)
        return sign

    first, *between = json.dumps(body, default=note).encode().split(sign.encode())

    async def pieces() -> AsyncIterator[bytes]:
        yield first
        for one, after in zip(embedded, between, strict=True):
            async for piece in one.pieces():
                yield piece
            yield after

    length = len(first) + sum(map(len, between)) + sum(map(len, embedded))
    described = {"Content-Type": "application/json", "Content-Length": str(length)}
    return {"data": pieces() if embedded else first, "headers": headers | described}
