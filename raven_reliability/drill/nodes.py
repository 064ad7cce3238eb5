"""A scratch `serve`, with a home of its own, and the signals that reach its processes."""

import base64
import os
import signal
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from raven_reliability.drill import agent
from raven_reliability.drill.evidence import (
    EFFECTS,
    EFFECTS_TALK,
    HURRIED,
    IN_DOUBT,
    MARKED,
    REMINDER,
    SAFE,
    SAFE_TALK,
    STEPS,
    UNRULY,
)
from raven_reliability.drill.guarded import Guarded
from raven_reliability.drill.ports import HOST, free_port
from raven_reliability.drill.waiting import CannotContinue, until
from raven_reliability.serving import vitals

LEASE_SECONDS = 2
HURRIED_SECONDS = 6
# Whatever could lead a node to the user's data, configuration or database.
NOT_INHERITED = ("RAVEN_RELIABILITY_", "DATABASE_URL", "DJANGO_", "PG")

SERVER = """\
[server]
bind = "{bind}"
lease_seconds = {lease}
send_timeout_seconds = 2
drain_seconds = 1

[notices]
only_choices = "{reminder}"
steps_in_doubt = "{doubt}"

[clients.drill]
token = "{token}"
channels = {channels}
"""
AGENT = """
[agents.{name}]
kind = "python"
concurrency = 200
{keys}
"""
WEBHOOK = """
[channels.{name}]
kind = "webhook"
agent = "{agent}"
url = "{url}"
secret = "whsec_{secret}"
placeholder_after_seconds = 0.3
"""
TALK_KEYS = 'while_busy = "steer"\nmerge_within_seconds = 0.2\ndrafts = true\n'
TALK_AGENTS = {SAFE_TALK: SAFE, EFFECTS_TALK: EFFECTS}
AGENT_KEYS = {
    SAFE: f'target = "{agent.__name__}.answer"\nreplay_safe = true',
    EFFECTS: f'target = "{agent.__name__}.answer"',
    STEPS: f'target = "{agent.__name__}.answer"\nsteps = true',
    HURRIED: f'target = "{agent.__name__}.answer"\ndeadline_seconds = {HURRIED_SECONDS}',
    UNRULY: f'target = "{agent.__name__}.misbehave"',
}
MARKED_ROUTE = f"""
[channels.{MARKED}]
kind = "pull"
agent = "{EFFECTS}"
after_unknown = "mark"
placeholder_after_seconds = 0.3
"""


class Node:
    def __init__(
        self, folder: Path, name: str, channels: list[str], channel_url: str, token: str, database_url: str | None
    ) -> None:
        self.name, self._home, bind = name, folder / name, f"{HOST}:{free_port()}"
        self.url, self.is_live = f"http://{bind}", False
        self._home.mkdir()
        (self._home / "config.toml").write_text(_config(bind, channels, channel_url, token))
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith(NOT_INHERITED)}
        self._environment |= {
            "RAVEN_RELIABILITY_HOME": str(self._home),
            "TMPDIR": str(self._home),
            agent.FOLDER_VARIABLE: str(folder),
            agent.NODE_VARIABLE: name,
        }
        if database_url:
            self._environment["DATABASE_URL"] = database_url
        self._serve: Guarded | None = None

    async def start(self) -> None:
        command = [sys.executable, "-P", "-m", "raven_reliability", "serve"]
        self._serve = Guarded(command, self._home / "serve.log", "KILL", env=self._environment)
        serve = self._serve.process
        await until(lambda: serve.poll() is not None or (self.pids("web") and self.pids("workers")), "serve to start")
        if serve.returncode is not None:
            raise CannotContinue(
                f"serve exited with status {serve.returncode} as it started; see {self.name}/serve.log."
            )
        self.is_live = True

    async def reload(self) -> None:
        command = [sys.executable, "-P", "-m", "raven_reliability", "reload"]
        asking = Guarded(command, self._home / "reload.log", "KILL", env=self._environment)
        try:
            await until(lambda: asking.process.poll() is not None, "serve to reload")
        finally:
            asking.end(signal.SIGKILL)
        if asking.process.returncode:
            raise CannotContinue(f"serve did not reload; see {self.name}/reload.log.")

    async def terminate(self) -> None:
        assert self._serve
        serve = self._serve.process
        serve.terminate()
        await until(lambda: serve.poll() is not None, "serve to obey SIGTERM")
        self.kill()

    def kill(self) -> None:
        serve, self._serve, self.is_live = self._serve, None, False
        if serve:
            serve.end(signal.SIGKILL)

    def freeze(self, frozen: bool) -> None:
        """Stop or continue `serve` and all that it started. Only the drill's guard stays awake."""
        assert self._serve
        self.is_live, number = not frozen, signal.SIGSTOP if frozen else signal.SIGCONT
        serve = self._serve.process
        serve.send_signal(number)
        # Each agent's process, and its keeper, has a group of its own.
        for pid in {int(folder.name) for folder in Path("/proc").glob("[0-9]*")}:
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(pid) == serve.pid != os.getpgid(pid):
                    os.killpg(os.getpgid(pid), number)

    @asynccontextmanager
    async def sqlite_locked(self) -> AsyncIterator[None]:
        def lock() -> bool:
            with suppress(sqlite3.OperationalError):
                database.execute("BEGIN IMMEDIATE")
            return database.in_transaction

        with closing(sqlite3.connect(self._home / "db.sqlite3", timeout=0.05, isolation_level=None)) as database:
            await until(lock, "SQLite's write lock")
            yield

    def pids(self, role: str) -> set[int]:
        """The processes that do the work of "web" or "workers"."""
        found = set()
        for folder in self._home.glob(f"raven-reliability-*/{role}"):
            for pid in vitals.read(folder):
                with suppress(ProcessLookupError, PermissionError):
                    if self._serve and os.getsid(pid) == self._serve.process.pid:  # ids are reused
                        found.add(pid)
        return found

    async def signal(self, role: str, number: int) -> set[int]:
        await until(lambda: self.pids(role), f"the {role} to be up")
        pids = self.pids(role)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids


def _config(bind: str, channels: list[str], url: str, token: str) -> str:
    secret = base64.b64encode(token.encode()).decode()
    notices = {"reminder": REMINDER, "doubt": IN_DOUBT}
    tables = [SERVER.format(bind=bind, lease=LEASE_SECONDS, token=token, channels=channels, **notices)]
    for name in channels:
        if name == MARKED:
            tables.append(MARKED_ROUTE)
        elif name in TALK_AGENTS:
            tables.append(WEBHOOK.format(name=name, agent=TALK_AGENTS[name], url=url, secret=secret) + TALK_KEYS)
        else:
            tables.append(AGENT.format(name=name, keys=AGENT_KEYS[name]))
            tables.append(WEBHOOK.format(name=name, agent=name, url=url, secret=secret))
    return "".join(tables)
