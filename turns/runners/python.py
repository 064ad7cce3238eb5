"""A user's function as the agent. It never runs on the I/O thread, so it cannot stall anyone else's work."""

import asyncio
import inspect
import logging
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from aiohttp import ClientSession
from django.conf import settings
from pydantic import Field

from turns.runners.base import Failure, Question, Reply, Result, Run, Runner
from turns.runners.verbs import Line

log = logging.getLogger("raven_reliability.agents")


class Python(Runner):
    target: str
    history_turns: int = Field(0, ge=0, le=1000)

    @property
    def history_length(self) -> int:
        return self.history_turns

    def problems(self) -> Iterator[tuple[str, str]]:
        try:
            if not callable(self._function):
                yield "target", "is not a function"
        except (Exception, SystemExit) as error:
            missing = f" {error.name!r}" if isinstance(error, ImportError | AttributeError) and error.name else ""
            advice = 'write "module.function", with the module installed or beside config.toml'
            yield "target", f"cannot be imported ({type(error).__name__}{missing}); {advice}"

    @cached_property
    def _function(self) -> Callable[[Run], Any]:
        sys.path += [folder for folder in (str(settings.HOME), str(Path.cwd())) if folder not in sys.path]
        function: Callable[[Run], Any] = pkgutil.resolve_name(self.target)
        return function

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.concurrency, thread_name_prefix="agent")

    @cached_property
    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """One loop for all of this agent's runs, so that they can share clients."""
        loop = asyncio.new_event_loop()
        threading.Thread(target=_keep_turning, args=[loop], name="agent-loop", daemon=True).start()
        return loop

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        answer = await asyncio.wrap_future(self._threads.submit(self._call, run))
        if inspect.isawaitable(answer):
            answer = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_wait(answer, run), self._event_loop))
        if answer is None or isinstance(answer, str):
            return Reply(answer or "")
        return answer if isinstance(answer, Reply | Question | Failure) else Failure("bad_answer")

    def _call(self, run: Run) -> Any:
        try:
            return self._function(run)
        except BaseException:  # sys.exit() in an agent ends its turn, not the worker
            return _crashed(run)


def _keep_turning(loop: asyncio.AbstractEventLoop) -> None:
    """sys.exit() in a task that the agent made ends `run_forever`, which would strand every later run."""
    while not loop.is_closed():
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


async def _wait(answer: Any, run: Run) -> Any:
    try:
        return await answer
    except BaseException:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return _crashed(run)


def _crashed(run: Run) -> Failure:
    log.exception("agent.crashed", extra={"fields": {"turn": run.turn_id}})
    return Failure("agent_error")
