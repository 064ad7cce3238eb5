"""Claim work as fast as there is room for it."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from raven_reliability.client.connection import Client
from raven_reliability.client.wire import Refused

MAX_CLAIMS = 1000
HEAD_START_SECONDS = 0.01


class Source(NamedTuple):
    path: str
    body: dict[str, Any]
    handle: Callable[[dict[str, Any]], Coroutine[Any, Any, None]]


async def serve_claims(client: Client, sources: Sequence[Source], concurrency: int, stop: asyncio.Event | None) -> None:
    """Runs until the service refuses us. Setting `stop` lets the work under way finish; cancelling does not."""
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")

    async def keep_claiming(source: Source, group: asyncio.TaskGroup) -> None:
        running: set[asyncio.Task[None]] = set()
        while True:
            running = {task for task in running if not task.done()}
            if room := min(concurrency - len(running), MAX_CLAIMS):
                claims = await client.claim(source.path, source.body | {"limit": room})
                running |= {group.create_task(source.handle(claim)) for claim in claims}
                if len(claims) < room:  # that was all, so the next poll would only get in the way of their first calls
                    await asyncio.wait(running, timeout=HEAD_START_SECONDS)
            else:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)

    try:
        async with asyncio.TaskGroup() as group:
            claiming = [group.create_task(keep_claiming(source, group)) for source in sources]
            await (stop or asyncio.Event()).wait()
            for task in claiming:
                task.cancel()
    except* Refused as refusals:
        raise refusals.exceptions[0] from None
