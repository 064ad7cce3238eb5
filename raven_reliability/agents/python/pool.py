"""In the worker: the process that takes an agent's new calls, and the others, which only finish theirs."""

import logging
from collections import deque

from raven_reliability.agents.python import launch
from raven_reliability.agents.python.process import Process
from turns.runners.base import Interrupted, NotSent, Result, Run
from turns.runners.verbs import Hold, Line

log = logging.getLogger("raven_reliability.agents")

MAX_PROCESSES = 8  # each may hold all that the agent has imported
DEATHS_BEFORE_RUNNING_ALONE = 2
NO_PROCESS = "no_process"


class Pool:
    def __init__(self, target: str, threads: int) -> None:
        self._target, self._threads, self._import_seconds = target, threads, launch.IMPORT_SECONDS
        self._processes: list[Process] = []
        self._current: Process | None = None
        self._interrupted: deque[str] = deque(maxlen=1000)  # a turn's id, each time that its process died

    @property
    def is_busy(self) -> bool:
        return not all(process.is_idle for process in self._processes)

    async def call(self, run: Run, line: Line) -> Result:
        alone = self._process_for_suspect(run)
        if not (process := alone or self.current()):
            return NotSent(NO_PROCESS)
        result = await process.call(run, line)
        if isinstance(result, Interrupted):
            self._interrupted.append(run.turn_id)
            self.current()
        elif process.load_failure and alone:  # perhaps it cannot be imported twice, as when it takes a port
            self._interrupted.clear()
        elif process.load_failure:
            await line(Hold(code=process.load_failure))
        return result

    async def probe(self) -> str | None:
        return await process.loaded() if (process := self.current()) else NO_PROCESS

    def current(self) -> Process | None:
        """The process for new calls, started if need be."""
        if not self._current or self._current.is_retired:
            if self._current and self._current.load_failure == "import_hung":
                self._import_seconds *= 2  # it may only be slow
            self._current = self._start() if self._room() > 0 else None
        return self._current

    def _process_for_suspect(self, run: Run) -> Process | None:
        """A turn whose process keeps dying may be the cause or a victim. In a process of its own, it harms no other."""
        is_suspect = self._interrupted.count(run.turn_id) >= DEATHS_BEFORE_RUNNING_ALONE
        return self._start() if is_suspect and self._room() > 2 else None  # keep room for the current one and the next

    def _room(self) -> int:
        self._processes = [process for process in self._processes if not process.is_gone]
        return MAX_PROCESSES - len(self._processes)

    def _start(self) -> Process | None:
        try:
            self._processes.append(
                Process(launch.Launch(self._target, self._threads), self._import_seconds, self._tidy)
            )
        except OSError as error:
            log.warning("agent.cannot_start", extra={"fields": {"target": self._target, "cause": error.strerror}})
            return None
        return self._processes[-1]

    def _tidy(self) -> None:
        # Without room for another, one with a stuck call goes on: its other threads still work.
        if (stuck := self._current) and stuck.is_stuck and not stuck.is_retired and (self._room() > 0 or stuck.is_idle):
            stuck.retire("process_retired")
            self.current()
        for process in self._processes:
            if process.is_idle and (process.is_retired or process is not self._current):
                process.kill()
