"""Move a file's bytes to the service and back. Only a piece is in memory at a time."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from itertools import count
from pathlib import Path
from urllib.parse import quote

import aiohttp

from raven_reliability.client import files
from raven_reliability.client.files import File, Offered
from raven_reliability.client.messages import Attachment
from raven_reliability.client.wire import Refused, Wire, json_of, outages_ignored, refusal_in

log = logging.getLogger("raven_reliability.client")

MAX_ATTACHMENTS = 64
STALL_SECONDS = 60  # of a transfer. The socket's buffers hide a slow link's progress for a while


class Transfers(Wire):
    async def upload(self, file: File) -> Attachment:
        """Raises `OSError` if it cannot be read, and `Refused` if it is too large or the store is full."""
        with files.open_source(file) as stream:
            body, path = files.Body(stream), f"/files?name={quote(files.name_of(file), safe='')}"
            headers = {"Content-Type": file.type or "application/octet-stream", "Content-Length": str(body.size)}
            tries = count()
            while True:
                await self._before_try(next(tries))
                with outages_ignored():
                    async with (
                        asyncio.timeout(STALL_SECONDS) as limit,
                        self._request("POST", path, headers, data=_putting_off(limit, body.pieces())) as answer,
                    ):
                        if await self._is_final(answer):
                            stored: Attachment = await json_of(answer)
                            return stored
                if body.error:
                    raise body.error

    async def store(self, offered: Sequence[Offered]) -> Sequence[Offered]:
        """Upload each `File`, and nothing else. One that fails becomes `missing`, so that the text still goes."""
        if not (isinstance(offered, list | tuple) and any(isinstance(one, File) for one in offered)):
            return offered
        if len(offered) > MAX_ATTACHMENTS:
            fitting = offered[: MAX_ATTACHMENTS - 1]
            offered = [*fitting, Attachment(name=f"{len(offered) - len(fitting)} more files", missing="too_many")]
        return [await self._store(one) if isinstance(one, File) else one for one in offered]

    async def _store(self, file: File) -> Attachment:
        try:
            return await self.upload(file)
        except Refused as refusal:
            code = refusal.code
        except (OSError, ValueError, TypeError):
            code = "unreadable"
        log.warning("A file was not stored (%s).", code)
        return Attachment(name=files.name_of(file), missing=code)

    async def stream(self, file: Attachment) -> AsyncGenerator[bytes, None]:
        """A stored file's bytes, each once. It ends only at the file's end: after a break it goes on from there."""
        if "id" not in file:
            raise Refused(404, file.get("missing", "not_stored"), "file: is not a stored one")
        given, tries, timeout = 0, count(), aiohttp.ClientTimeout(connect=5, sock_read=STALL_SECONDS)
        while True:
            await self._before_try(next(tries))
            with outages_ignored():
                async with self._request("GET", f"/files/{quote(file['id'], safe='')}", timeout=timeout) as answer:
                    if not await self._is_final(answer):
                        continue
                    if answer.status != 200 or "Content-Disposition" not in answer.headers:
                        raise await refusal_in(answer)
                    received = 0
                    async for piece in answer.content.iter_chunked(files.PIECE_BYTES):
                        received += len(piece)
                        if received > given:
                            new, given = piece[given - received :], received
                            yield new
                    # aiohttp checks the length, unless a proxy has left it out.
                    if answer.content_length is not None or received >= file.get("size", given):
                        return

    async def save(self, file: Attachment, folder: str | os.PathLike[str] = ".") -> Path:
        """Download it under its own name. If that is taken, it gets a number."""
        return await files.save(self.stream(file), Path(folder), file.get("name", ""))


async def _putting_off(limit: asyncio.Timeout, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for piece in pieces:
        limit.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
        yield piece
