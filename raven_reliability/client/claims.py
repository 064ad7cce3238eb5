"""Claim work as fast as there is room for it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from raven_reliability.client.connection import Client, Refused

MAX_CLAIMS = 1000


async def serve_claims(
    client: Client,
    path: str,
    body: dict[str, Any],
    handle: Callable[[dict[str, Any]], Coroutine[Any, Any, None]],
    concurrency: int,
) -> NoReturn:
    """Runs until it is cancelled, which cancels the work under way, or until the service refuses us."""
    running: set[asyncio.Task[None]] = set()
    try:
        async with asyncio.TaskGroup() as group:
            while True:
                running = {task for task in running if not task.done()}
                if room := min(concurrency - len(running), MAX_CLAIMS):
                    claims = await client.claim(path, body | {"limit": room})
                    running |= {group.create_task(handle(claim)) for claim in claims}
                else:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    except* Refused as refusals:
        raise refusals.exceptions[0] from None
    raise AssertionError("unreachable")
