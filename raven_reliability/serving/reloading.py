"""Take up a changed config.toml: check it, get new processes ready on it, and only then retire the old.

A reload is a generator that yields whenever it waits, so that `serve` goes on supervising. It stores nothing, so a
crash in the middle of one is a crash like any other.
"""

import json
import logging
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection

from raven_reliability.config import loading
from raven_reliability.config.loading import Source
from raven_reliability.config.schema import Config
from raven_reliability.errors import SetupError
from raven_reliability.serving import control, startup
from raven_reliability.serving.cues import Cue
from raven_reliability.serving.service import Generation, Service
from raven_reliability.serving.supervisor import START_SECONDS
from turns.operations import orphans

log = logging.getLogger("raven_reliability.serve")

# `serve` holds the port, and a log in two formats at once could not be read.
NEED_A_RESTART = ("bind", "log_format")
CHECK_SECONDS = 600  # each Python agent's import may take a minute
OVERLAP_SECONDS = 10  # at most, in which old and new workers both take work
LATE_REQUESTS_SECONDS = 35  # a request's body has 30 s to arrive
UNCHANGED = "Nothing was changed."

Steps = Generator[None, None, None]


class Reloads:
    """One at a time. Whoever asks meanwhile gets the next, which reads the file anew."""

    def __init__(self, control: control.Control, say: Callable[[str], None]) -> None:
        self._control, self._say, self._release = control, say, startup.release()
        self.is_wanted = False  # by a signal
        self._steps: Steps | None = None

    def tend(self, service: Service) -> None:
        if not self._steps and ((callers := self._control.take_callers()) or self.is_wanted):
            self.is_wanted, self._steps = False, self._reload_for(callers, service)
        if self._steps and next(self._steps, "done"):
            self._steps = None

    def give_up(self) -> None:
        if self._steps:
            self._steps.close()

    def _reload_for(self, callers: list[socket.socket], service: Service) -> Steps:
        self._say("Reloading.")
        refusal = None
        try:
            yield from _reload(service, self._release)
        except SetupError as error:
            refusal = str(error)
        except Exception:  # whatever it was, the service goes on
            log.exception("serve.reload_crashed")
            refusal = "The reload failed; see serve.reload_crashed in the log."
        self._say(refusal or "Reloaded.")
        for caller in callers:
            control.answer(caller, refusal)


def _reload(service: Service, release: str) -> Steps:
    old = service.current
    with _adding(UNCHANGED):
        source = yield from _checked_source(release)
        source.bind = old.source.bind
        config = loading.load(settings.CONFIG_PATH, source)
        changed = [key for key in NEED_A_RESTART if getattr(config.server, key) != getattr(old.config.server, key)]
        loading.refuse(settings.CONFIG_PATH, [(f"server.{key}", "a change takes a restart") for key in changed])
        removed, remade = _differences(old.config, config)
        _refuse_unsettled(removed | remade)
        new = yield from _get_ready(service, source, config, lambda: _refuse_unsettled(removed | remade))
    yield from switch(service, new)
    if not removed:
        return
    # The old processes could accept a message until they had heard of the switch.
    yield from _wait(lambda: "web" not in old.children or old.children["web"].is_over, LATE_REQUESTS_SECONDS)
    try:
        _refuse_unsettled(removed)
    except SetupError as error:
        with _adding(f"The new configuration is in force all the same.\n{error}"):
            earlier = yield from _get_ready(service, old.source, old.config, lambda: None)
        yield from switch(service, earlier)
        raise SetupError(f"{error}\nThe earlier configuration is in force again.") from None


def _checked_source(release: str) -> Generator[None, None, Source]:
    with tempfile.TemporaryFile() as file:
        command = [sys.executable, "-P", "-m", "raven_reliability.serving.check", str(file.fileno())]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[file.fileno()]) as check:
            try:
                yield from _wait(lambda: check.poll() is not None, CHECK_SECONDS)
            finally:
                check.kill()
        if check.returncode:
            raise SetupError(f"The check of {settings.CONFIG_PATH} did not finish; see the log.")
        file.seek(0)
        verdict = json.load(file)
    if "refusal" in verdict:
        raise SetupError(verdict["refusal"])
    if verdict["release"] != release:
        raise SetupError("Another release has been installed, and that takes a restart.")
    return Source(**verdict["source"])


def _get_ready(
    service: Service, source: Source, config: Config, last_check: Callable[[], None]
) -> Generator[None, None, Generation]:
    new = service.prepare(source, config)
    try:
        while not (new.is_up or any(child.failure for child in new.children.values())):
            yield  # a start that takes too long counts as failed
        for role, child in new.children.items():
            if child.failure:
                raise SetupError(
                    f"The new {role.removesuffix('s')} process did not start ({child.failure}); see the log."
                )
        last_check()
        with _database():
            startup.register(config.channels)
    except BaseException:
        new.kill()
        raise
    return new


def switch(service: Service, new: Generation) -> Steps:
    """The old workers retire once the new ones have been seen, or /readyz would find none in between."""
    old, service.current = service.current, new
    new.give(Cue.SERVE)
    if "web" in old.children:
        old.children["web"].give(Cue.RETIRE)
    try:
        yield from _wait(new.has_obeyed, OVERLAP_SECONDS)
    finally:
        old.give(Cue.RETIRE)
    if not (yield from _wait(lambda: new.has_obeyed() and old.has_obeyed(), START_SECONDS)):
        raise SetupError("The new configuration is in force, but its processes are not yet serving; see the log.")


def _differences(old: Config, new: Config) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """The channels and agents that are removed, and those whose kind changes."""
    before, after = (
        {(table, name): one.kind for table in orphans.KINDS for name, one in getattr(config, f"{table}s").items()}
        for config in (old, new)
    )
    return before.keys() - after.keys(), {key for key in before.keys() & after.keys() if before[key] != after[key]}


def _refuse_unsettled(names: set[tuple[str, str]]) -> None:
    if names:
        with _database():
            unsettled = orphans.unsettled()
        fix = "still has unsettled work, so keep it and its kind until that has ended or been cancelled"
        problems = [(f"{table}s.{name}", fix) for table, name in sorted(names) if name in unsettled[table]]
        loading.refuse(settings.CONFIG_PATH, problems)


def _wait(condition: Callable[[], bool], seconds: float) -> Generator[None, None, bool]:
    until = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < until:
        yield
    return met


@contextmanager
def _database() -> Iterator[None]:
    try:
        with closing(connection):
            yield
    except (DatabaseError, InterfaceError):
        raise SetupError("Cannot use the database: it is unreachable, locked or full.") from None


@contextmanager
def _adding(line: str) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise SetupError(f"{error}\n{line}") from None
    except OSError as error:
        raise SetupError(f"Cannot start new processes: {error.strerror}.\n{line}") from None
