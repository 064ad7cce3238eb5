"""Claim work as fast as there is room for it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from raven_reliability.client.connection import Client, Refused

MAX_CLAIMS = 1000


async def serve_claims(
    client: Client,
    path: str,
    body: dict[str, Any],
    handle: Callable[[dict[str, Any]], Coroutine[Any, Any, None]],
    concurrency: int,
    stop: asyncio.Event | None = None,
) -> None:
    """Runs until the service refuses us. Setting `stop` lets the work under way finish; cancelling does not."""
    if concurrency < 1:
        raise ValueError("concurrency must be at least 1")

    async def keep_claiming(group: asyncio.TaskGroup) -> None:
        running: set[asyncio.Task[None]] = set()
        while True:
            running = {task for task in running if not task.done()}
            if room := min(concurrency - len(running), MAX_CLAIMS):
                claims = await client.claim(path, body | {"limit": room})
                running |= {group.create_task(handle(claim)) for claim in claims}
            else:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)

    try:
        async with asyncio.TaskGroup() as group:
            claiming = group.create_task(keep_claiming(group))
            await (stop or asyncio.Event()).wait()
            claiming.cancel()
    except* Refused as refusals:
        raise refusals.exceptions[0] from None
