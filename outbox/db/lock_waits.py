"""Let a request wait for a conversation that someone has locked, with no thread and no database connection."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

from outbox.base.backoff import Backoff
from outbox.db import transitions
from outbox.db.batch import Batch
from outbox.db.outages import Locked
from outbox.db.threads import in_thread
from outbox.db.transitions import SKIPPED, Skipped, serving_many, transition
from outbox.models import Conversation

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

BETWEEN_TRIES = Backoff(1 / 256, 1 / 4, jitter=0)

patience: ContextVar[float] = ContextVar("patience")  # in seconds, for a request that has less than usual
_lines: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


def give_up_at() -> float:
    return time.monotonic() + patience.get(transitions.PATIENCE_SECONDS)


@asynccontextmanager
async def in_line(subject: Hashable, until: float) -> AsyncIterator[None]:
    """Wait for this process's earlier requests about `subject`, so that all of them together take one thread."""
    line = _lines.setdefault((asyncio.get_running_loop(), subject), asyncio.Lock())
    try:
        async with asyncio.timeout(until - time.monotonic()):
            await line.acquire()
    except TimeoutError:
        raise Locked from None
    try:
        yield
    finally:
        line.release()


async def keep_trying(attempt: Callable[[], Awaitable[Result | Skipped]], until: float) -> Result:
    tries = 0
    while (result := await attempt()) is SKIPPED:
        if (now := time.monotonic()) > until:
            raise Locked
        pause = BETWEEN_TRIES.after_tries(tries := tries + 1)
        await asyncio.sleep(pause - now % pause)  # all wake together, and can share a transaction
    return result


async def once_unlocked(
    conversation_id: str, change: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Run a transition that cannot skip a locked conversation. Called plainly, it would wait on its thread."""

    @transition
    def unless_locked(batch: Batch) -> Result | Skipped:
        if not batch.lock([conversation_id]) and Conversation.objects.filter(id=conversation_id).exists():
            return SKIPPED
        result: Result = inspect.unwrap(change)(batch, *args, **kwargs)
        return result

    def attempt() -> Result | Skipped:
        with serving_many(), suppress(Locked):
            return unless_locked()
        return SKIPPED

    until = give_up_at()
    async with in_line(conversation_id, until):
        return await keep_trying(partial(in_thread, attempt), until)
