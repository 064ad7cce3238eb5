"""The kind of agent, `python`."""

import asyncio
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, ClassVar

from aiohttp import ClientSession
from pydantic import Field

from outbox.base.causes import Causes
from outbox.base.section import Ask, Finding
from raven_reliability.agents.python import launch
from raven_reliability.agents.python.causes import CAUSES
from raven_reliability.agents.python.pool import Pool
from turns.runners.base import Result, Run, Runner
from turns.runners.verbs import Line

SPARE_THREADS = 32  # for `asyncio.to_thread`, and for stopped calls that still block one


class Python(Runner):
    """A Python function of yours."""

    target: Annotated[str, Ask("The function, as module.name")]
    history_turns: int = Field(0, ge=0, le=1000)
    steps: bool = False

    says_start = True

    causes: ClassVar[Causes] = CAUSES + Runner.causes

    @property
    def history_length(self) -> int:
        return self.history_turns

    @property
    def declares_steps(self) -> bool:
        return self.steps

    @property
    def is_busy(self) -> bool:
        return any(pool.is_busy for pool in self._pools.copy().values())

    def problems(self) -> Iterator[tuple[str, str]]:
        """A slow import is not a wrong target, and must not keep the other agents from starting."""
        _, problem = self._import
        if problem:
            yield "target", problem

    async def examine(self, http: ClientSession) -> list[Finding]:
        finished, _ = self._import
        slow = (
            f"its target was still being imported after {launch.IMPORT_SECONDS:g} s; move slow work out of the import"
        )
        return [] if finished else [Finding(False, slow)]

    def prepare(self) -> None:
        self._pool().current()

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        return await self._pool().call(run, line)

    async def probe(self, http: ClientSession) -> str | None:
        return await self._pool().probe()

    def _pool(self) -> Pool:
        if (loop := asyncio.get_running_loop()) not in self._pools:
            self._pools[loop] = Pool(self.target, self.concurrency + SPARE_THREADS)
        return self._pools[loop]

    @cached_property
    def _pools(self) -> dict[asyncio.AbstractEventLoop, Pool]:
        """A pool ends with its worker's event loop."""
        return {}

    @cached_property
    def _import(self) -> tuple[bool, str | None]:
        """Whether the import came to an end, and what is wrong with the target."""
        try:
            return True, launch.check(self.target)
        except TimeoutError:
            return False, None
