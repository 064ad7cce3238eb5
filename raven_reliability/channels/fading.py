"""Show progress that fades by itself, such as typing."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from aiohttp import ClientError

from outbox.transport import Outcome
from raven_reliability.channels.answers import SENT, Refusal

BRIEF_SECONDS = 2  # for a call that an answer or the next poll waits behind


async def briefly(call: Awaitable[Any]) -> Outcome:
    """The answer waits behind it. Whether it showed does not matter, so its outcome is never unknown."""
    try:
        async with asyncio.timeout(BRIEF_SECONDS):
            await call
    except (ClientError, OSError):
        return Outcome(outcome="retry", code="unreachable")
    except Refusal as refusal:
        if refusal.outcome.outcome != "unknown":
            raise
        return Outcome(outcome="retry", code=refusal.code)
    return SENT
