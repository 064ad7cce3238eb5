"""One process of the agent, and what it says that it can do.

Messages stay plain JSON. The library's models would refuse the whole of one for a field from another version.
"""

import asyncio
import logging
import subprocess
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from acp import RequestError
from acp.connection import Connection

from raven_reliability.work.process import end_group, process_group, wait_briefly

log = logging.getLogger("raven_reliability.work")

Json = dict[str, Any]

PROTOCOL_VERSION = 1
SETUP_SECONDS = 120  # to start, or to open a session. Agents connect to their tools' servers then
BUFFER_BYTES = 1024 * 1024
PERMISSION, ELICITATION = "session/request_permission", "elicitation/create"


class NotStarted(Exception):
    pass


@dataclass(frozen=True, repr=False)
class Launch:
    command: Sequence[str]
    env: Mapping[str, str]
    show_stderr: bool


class Listener(Protocol):
    def hear(self, update: Json) -> None: ...

    async def decide(self, method: str, params: Json) -> Json: ...


class Pipes(SubprocessStreamProtocol):
    """A child of the agent can hold its output open after it has died, so the exit is watched too."""

    def __init__(self, over: asyncio.Event) -> None:
        super().__init__(BUFFER_BYTES, asyncio.get_running_loop())
        self._over, self.exited = over, asyncio.Event()

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()
        self._over.set()


class Agent:
    """It starts at once. Calls raise `RequestError` if it refuses, and `ConnectionError` once it is gone."""

    def __init__(self, launch: Launch) -> None:
        self.listeners: dict[str, Listener] = {}  # by the agent's id of the session
        self.retiring = False  # it gets no more prompts, and is stopped when its last has ended
        self.abandoned = 0  # sessions that it has no way to close
        self.over, self._settled = asyncio.Event(), asyncio.Event()
        self._about: Json | None = None
        self.life = asyncio.create_task(self._live(launch))

    async def started(self) -> None:
        await self._settled.wait()
        if self._about is None:
            raise NotStarted

    @property
    def takes_prompts(self) -> bool:
        return not (self.retiring or self.over.is_set())

    @property
    def is_hermes(self) -> bool:
        return bool(_at(self._about, "agentInfo", "name") == "hermes-agent")

    @property
    def is_openclaw(self) -> bool:
        return bool(_at(self._about, "agentInfo", "name") == "openclaw-acp")

    @property
    def is_raven(self) -> bool:
        """Of a version that steers."""
        return self.can("_meta", "raven.steer")

    def can(self, *path: str) -> bool:
        """A capability is declared by `true`, or by an object, which may be empty."""
        return _at(self._about, "agentCapabilities", *path) not in (None, False)

    async def call(self, method: str, **params: Any) -> Json:
        result = await self._connection.send_request(method, params)
        return result if isinstance(result, dict) else {}

    async def cancel(self, session_id: str) -> None:
        with suppress(ConnectionError):
            await self._connection.send_notification("session/cancel", {"sessionId": session_id})

    async def _live(self, launch: Launch) -> None:
        try:
            with process_group() as group:
                process, pipes = await asyncio.get_running_loop().subprocess_exec(
                    lambda: Pipes(self.over),
                    *launch.command,
                    env=launch.env,
                    process_group=group,
                    stderr=None if launch.show_stderr else subprocess.DEVNULL,
                )
                with closing(process):
                    await self._converse(pipes, group)
                    log.info("acp.agent_ended", extra={"fields": {"status": process.get_returncode()}})
        except OSError as error:
            log.warning("acp.agent_not_started", extra={"fields": {"error": type(error).__name__}})
        finally:
            self.over.set()
            self._settled.set()

    async def _converse(self, pipes: Pipes, group: int) -> None:
        assert pipes.stdin
        assert pipes.stdout
        async with Connection(self._handle, pipes.stdin, pipes.stdout) as self._connection:
            reading = asyncio.create_task(self._connection.main_loop())
            reading.add_done_callback(lambda _: self.over.set())
            greeting = asyncio.create_task(self._greet())
            await self.over.wait()
            pipes.stdin.close()  # the protocol's way to ask for an exit, which lets it end its own children
            await wait_briefly(pipes.exited)
            await end_group(group, pipes.exited)
            await asyncio.wait([reading], timeout=0.5)  # its last words may still be in the pipe
        await greeting

    async def _greet(self) -> None:
        with suppress(RequestError, ConnectionError, TimeoutError):
            async with asyncio.timeout(SETUP_SECONDS):
                ours: Json = {"elicitation": {"form": {}}}  # it uses its own files and terminals
                about = await self.call("initialize", protocolVersion=PROTOCOL_VERSION, clientCapabilities=ours)
            if about.get("protocolVersion") == PROTOCOL_VERSION:
                self._about = about
                log.info("acp.agent_started")
                return self._settled.set()
        return self.over.set()

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        """It must not wait before `hear`: updates are in order only so far."""
        listener = self.listeners.get(str(_at(params, "sessionId")))
        if is_notification:
            if listener and method == "session/update" and isinstance(params.get("update"), dict):
                listener.hear(params["update"])
            return None
        if method not in (PERMISSION, ELICITATION):
            raise RequestError.method_not_found(method)
        return await listener.decide(method, params) if listener else withdrawn(method)


def withdrawn(method: str) -> Json:
    return {"outcome": {"outcome": "cancelled"}} if method == PERMISSION else {"action": "cancel"}


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
