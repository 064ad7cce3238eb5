"""The API's views run on an event loop, where waiting costs no thread. They borrow one to use the database."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import sync_to_async

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The web process sets its own. Django's way, which its test client needs, is the thread that made the request.
run_job: ContextVar[Callable[[Callable[[], Any]], Awaitable[Any]]] = ContextVar(
    "run_job", default=lambda job: sync_to_async(job)()
)


async def in_thread(job: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    """Threads are few, so `job` must not wait for a row: `lock_waits` does that."""
    result: Result = await run_job.get()(partial(job, *args, **kwargs))
    return result
