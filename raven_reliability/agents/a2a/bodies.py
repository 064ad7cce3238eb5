"""Read an answer whose parts may hold large files."""

import asyncio
import json
from typing import Any

from aiohttp import ClientResponse

from outbox.base.content import MAX_REQUEST_BYTES
from outbox.base.files import SLOWEST_BYTES_A_SECOND
from outbox.base.http import Oversized
from turns.runners.spool import MARK, Cutter, Spool

MOST_BYTES = 2 * MAX_REQUEST_BYTES  # without the files
MOST_BYTES_WITH_FILES = 2**31
FREE_FORM = ("data", "metadata")  # where a key `raw` means no file


async def read_body(response: ClientResponse, spool: Spool | None, limit: asyncio.Timeout) -> Any:
    """Only a part's `raw` keeps the spool's marks. Each byte that arrives adds to the time limit."""
    cutter, body = Cutter(spool), bytearray()
    async for chunk in response.content.iter_any():
        body += cutter.feed_bytes(chunk)
        if len(body) > MOST_BYTES or response.content.total_bytes > MOST_BYTES_WITH_FILES:
            raise Oversized
        if (when := limit.when()) and not limit.expired():
            limit.reschedule(when + len(chunk) / SLOWEST_BYTES_A_SECOND)
    try:
        value = json.loads(body)
        return _restored(value, spool) if spool and MARK.search(body.decode("latin-1")) else value
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _restored(body: Any, spool: Spool) -> Any:
    room = MOST_BYTES

    def restore(value: Any, *, free: bool) -> Any:
        nonlocal room
        match value:
            case str():
                room -= len(value := spool.restored(value, room))
            case list():
                return [restore(item, free=free) for item in value]
            case dict():
                return {
                    key: item if key == "raw" and not free else restore(item, free=free or key in FREE_FORM)
                    for key, item in value.items()
                }
        return value

    return restore(body, free=False)
