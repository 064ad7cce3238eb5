"""Every wait of the drill has an end, so that a service which never comes back fails it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

PATIENCE_SECONDS = 60  # a start takes about 4 s, and many times that on a loaded machine


class Trouble(Exception):
    """The drill cannot go on."""


@asynccontextmanager
async def patiently(what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            yield
    except TimeoutError:
        raise Trouble(f"Waited {PATIENCE_SECONDS} s in vain for {what}.") from None


async def until(condition: Callable[[], object], what: str) -> None:
    async with patiently(what):
        while not condition():
            await asyncio.sleep(0.05)
