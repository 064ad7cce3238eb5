"""The processes of one `serve`. Each configuration has a generation of them, and one generation takes new work."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from raven_reliability.config.loading import Source
from raven_reliability.config.schema import Config
from raven_reliability.serving.cues import Cue
from raven_reliability.serving.halves import Halves
from raven_reliability.serving.supervisor import Child

HAND_OVER_SECONDS = 8  # for a worker's last commit, after its drain
LAST_REQUESTS_SECONDS = 2


class Generation:
    def __init__(self, source: Source, config: Config, halves: Halves) -> None:
        self.source, self.config = source, config
        self._folder = Path(tempfile.mkdtemp(prefix="raven-reliability-"))
        self.children = {
            role: Child(role, partial(half.run, source), self._folder, half.descriptors)
            for role, half in halves.items()
        }

    @property
    def is_up(self) -> bool:
        return all(child.is_up for child in self.children.values())

    @property
    def is_over(self) -> bool:
        return all(child.is_over for child in self.children.values())

    def give(self, cue: Cue) -> None:
        for child in self.children.values():
            child.give(cue)

    def has_obeyed(self) -> bool:
        return all(child.has_obeyed() for child in self.children.values())

    def kill(self) -> None:
        for child in self.children.values():
            child.kill()
            child.give(Cue.RETIRE)
        shutil.rmtree(self._folder, ignore_errors=True)


class Service:
    def __init__(self, source: Source, config: Config, halves: Halves) -> None:
        self._halves, self._tended_at = halves, time.monotonic()
        self._generations: list[Generation] = []
        self.current = self.prepare(source, config)
        self.current.give(Cue.SERVE)

    def prepare(self, source: Source, config: Config) -> Generation:
        """Its processes start, and wait."""
        self._generations.append(Generation(source, config, self._halves))
        return self._generations[-1]

    def tend(self) -> None:
        was_stopped = time.monotonic() - self._tended_at > 5
        for generation in list(self._generations):
            for child in generation.children.values():
                if was_stopped:
                    child.reset_stall_timers()
                child.tend()
            if generation.is_over:
                generation.kill()
                self._generations.remove(generation)
        self._tended_at = time.monotonic()

    def stop(self) -> None:
        """The API goes on accepting while the workers drain."""
        for role in ("workers", "web"):
            began = time.monotonic()
            stopping = [(one.children[role], one.config) for one in self._generations if role in one.children]
            for child, _ in stopping:
                child.terminate()
            for child, config in stopping:
                seconds = LAST_REQUESTS_SECONDS if role == "web" else config.server.drain_seconds + HAND_OVER_SECONDS
                child.await_exit(began + seconds)

    def close(self) -> None:
        for generation in self._generations:
            generation.kill()
