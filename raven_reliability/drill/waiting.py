"""Every wait of the drill has an end, so that a service which never comes back fails it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

TIME_LIMIT_SECONDS = 60  # a start takes about 4 s, and many times that on a loaded machine


class CannotContinue(Exception):
    """The drill cannot go on."""


@asynccontextmanager
async def within_time_limit(what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(TIME_LIMIT_SECONDS):
            yield
    except TimeoutError:
        raise CannotContinue(f"Waited {TIME_LIMIT_SECONDS} s in vain for {what}.") from None


async def until(condition: Callable[[], object], what: str, every: float = 0.05) -> None:
    async with within_time_limit(what):
        while not condition():
            await asyncio.sleep(every)
