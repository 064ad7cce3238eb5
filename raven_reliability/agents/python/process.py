"""In the worker: one process of an agent, and the calls that it has been given."""

import asyncio
import json
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from outbox.base.errors import Fenced, Refused
from raven_reliability.agents.python import wire
from raven_reliability.agents.python.launch import Launch
from raven_reliability.agents.python.transfers import Transfers
from turns.runners import base, verbs
from turns.runners.base import Interrupted, NotSent, Result, Run
from turns.runners.verbs import AnyVerb, BeginStep, Draft, Line, Renew

log = logging.getLogger("raven_reliability.agents")

STOP_SECONDS = 3.0  # for a stopped call to clean up and end
FROZEN_SECONDS = 5.0  # of silence, while a call waits to begin
# Silence is counted in short steps, so that a long pause of the worker or the machine counts as only one step.
SILENT_STEPS = 5
CHUNK_BYTES = 256 * 1024


@dataclass(eq=False)
class Call:
    line: Line
    transfers: Transfers
    said: asyncio.Queue[tuple[int, AnyVerb] | Result] = field(default_factory=asyncio.Queue)
    unanswered: set[int] = field(default_factory=set)
    asides: set[asyncio.Task[None]] = field(default_factory=set)
    sent: bool = False
    entered: bool = False
    abandoned: bool = False  # nobody waits for it any more
    stuck: bool = False

    def do_aside(self, work: Coroutine[Any, Any, None]) -> None:
        self.asides.add(aside := asyncio.create_task(work))
        aside.add_done_callback(self.asides.discard)


class Process:
    """`changed` is called whenever it may have become stuck, idle, retired or gone."""

    def __init__(self, launch: Launch, import_seconds: float, changed: Callable[[], None]) -> None:
        self._launch, self._changed = launch, changed
        self._calls: dict[str, Call] = {}
        self._received, self._outgoing = bytearray(), asyncio.Queue[bytes]()
        self._lines_heard = 0
        self._loaded, self._ending = asyncio.Event(), asyncio.Event()
        self.load_failure: str | None = None
        self.is_retired = self.is_gone = self._killed = False
        self._life = asyncio.create_task(self._live(import_seconds))

    @property
    def is_stuck(self) -> bool:
        return any(call.stuck for call in self._calls.values())

    @property
    def is_idle(self) -> bool:
        return all(call.stuck for call in self._calls.copy().values())  # the loop's thread asks too

    async def loaded(self) -> str | None:
        """Wait for the import. Returns why it failed."""
        await self._loaded.wait()
        return self.load_failure

    async def call(self, run: Run, line: Line) -> Result:
        call = self._calls[run.lease_id] = Call(line, Transfers(line))
        try:
            if failure := await self.loaded():
                return NotSent(failure)
            if not self.is_retired:
                call.sent = True
                self._send("call", run.lease_id, vars(run))
            patience = min(max(run.seconds_left / 2, 1), FROZEN_SECONDS)
            while isinstance(said := await self._hear(call, patience), tuple):
                await self._pass_on(call, *said)
            return said
        finally:
            self._abandon(run.lease_id, call)

    def retire(self, code: str) -> None:
        """Let no more calls reach the function, and give back those that have not. `wire` says why this is sure."""
        self.is_retired = True
        self._launch.gate.close()
        while self._receive():
            pass
        for lease_id in [lease_id for lease_id, call in self._calls.items() if not call.entered]:
            self._end(lease_id, NotSent(code))

    def kill(self) -> None:
        self._killed |= not self._ending.is_set()
        self._ending.set()

    async def _hear(self, call: Call, patience: float) -> tuple[int, AnyVerb] | Result:
        silent_steps = 0
        while call.said.empty() and not call.entered:
            heard = self._lines_heard
            with suppress(TimeoutError):
                async with asyncio.timeout(patience / SILENT_STEPS):
                    return await call.said.get()
            silent_steps = silent_steps + 1 if self._lines_heard == heard else 0
            if silent_steps == SILENT_STEPS and not self.is_retired:
                self._log("agent.frozen")
                self.retire("process_frozen")
        return await call.said.get()

    def _take_verb(self, call: Call, number: int, verb: AnyVerb) -> None:
        """Verbs are passed on in order, and before the ending. Those that may be lost or may wait go aside."""
        call.unanswered.add(number)
        if isinstance(verb, Draft | Renew | BeginStep):
            call.do_aside(self._pass_on(call, number, verb))
        else:
            call.said.put_nowait((number, verb))

    async def _pass_on(self, call: Call, number: int, verb: AnyVerb) -> None:
        try:
            answer = await call.line(verb)
        except Exception as error:
            self._refuse(number, error)
        else:
            self._send("answer", number, type(answer).__name__, answer.model_dump(mode="json"))
        call.unanswered.discard(number)

    async def _transfer(self, call: Call, number: int, step: list[Any]) -> None:
        try:
            self._send("result", number, await call.transfers.step(step))
        except Exception as error:
            self._refuse(number, error)
        call.unanswered.discard(number)

    def _refuse(self, number: int, error: Exception) -> None:
        self._send("refusal", number, error.code if isinstance(error, Refused) else "internal_error")

    def _abandon(self, lease_id: str, call: Call) -> None:
        call.abandoned = True
        if not call.sent:
            self._calls.pop(lease_id, None)
        elif lease_id in self._calls:
            self._send("stop", lease_id)
            asyncio.get_running_loop().call_later(STOP_SECONDS, self._find_stuck, lease_id)
        for aside in call.asides:
            aside.cancel()
        call.transfers.close()
        for number in call.unanswered:
            self._send("refusal", number, Fenced.code)
        self._changed()

    def _find_stuck(self, lease_id: str) -> None:
        if call := self._calls.get(lease_id):
            call.stuck = True
            self._log("agent.stuck", lease=lease_id)
            self._changed()

    def _end(self, lease_id: str, result: Result) -> None:
        if call := self._calls.pop(lease_id, None):
            call.said.put_nowait(result)
            if call.abandoned:
                asyncio.get_running_loop().call_soon(self._changed)

    async def _live(self, import_seconds: float) -> None:
        """It is cancelled when the worker leaves."""
        loop, line = asyncio.get_running_loop(), self._launch.line
        line.setblocking(False)
        loop.add_reader(line, self._receive)
        loop.add_reader(self._launch.tie, self._ending.set)  # the keeper was killed
        sender = asyncio.create_task(self._keep_sending())
        too_late = loop.call_later(import_seconds, self._fail_to_load, "import_hung")
        try:
            await self._ending.wait()
        finally:
            too_late.cancel()
            sender.cancel()
            loop.remove_reader(line)
            loop.remove_reader(self._launch.tie)
            self._fail_to_load("import_failed")
            self.kill()
            self._launch.tie.close()
            self.retire("process_died")
            # Only once nothing of it is left may one of its turns run again.
            with suppress(asyncio.CancelledError):
                while self._launch.keeper.poll() is None:
                    await asyncio.sleep(0.005)
            status = self._launch.close()
            if not self._killed:
                self._log("agent.died", status=status)
            for lease_id in list(self._calls):
                self._end(lease_id, Interrupted("process_died"))
            self.is_gone = True
        self._changed()

    def _fail_to_load(self, code: str) -> None:
        if not self._loaded.is_set():
            self.load_failure, self.is_retired = code, True
            self._loaded.set()
            self.kill()

    def _send(self, *message: Any) -> None:
        self._outgoing.put_nowait(wire.encode(*message))

    async def _keep_sending(self) -> None:
        with suppress(OSError):  # it has died, as reading will show
            while True:
                await asyncio.get_running_loop().sock_sendall(self._launch.line, await self._outgoing.get())

    def _receive(self) -> bool:
        """Returns whether there was anything to read."""
        try:
            data = self._launch.line.recv(CHUNK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        self._received += data
        try:
            if b"\n" in data:
                *lines, self._received = self._received.split(b"\n")
                for line in lines:
                    self._take(json.loads(line))
            if len(self._received) > wire.MAX_LINE_BYTES:
                raise ValueError
        except Exception:  # the agent wrote to a descriptor that is not its own, and may have spoilt an "entered"
            data = b""
            for call in self._calls.values():
                call.entered = call.sent
        if not data:
            self._ending.set()
        return bool(data)

    def _take(self, message: Any) -> None:
        self._lines_heard += 1
        match message:
            case ["born", int(pid)]:
                self._launch.agent_pid = pid
            case ["loaded", None]:
                self._loaded.set()
            case ["loaded", _]:
                self._fail_to_load("import_failed")
            case ["verb", lease_id, number, name, fields] if call := self._awaited(lease_id):
                self._take_verb(call, number, getattr(verbs, name)(**fields))
            case ["file", lease_id, number, step] if call := self._awaited(lease_id):
                call.unanswered.add(number)
                call.do_aside(self._transfer(call, number, step))
            case ["verb" | "file", _, number, *_]:
                self._send("refusal", number, Fenced.code)
            case ["entered", lease_id]:
                if call := self._calls.get(lease_id):
                    call.entered = True
            case ["ended", lease_id, name, fields]:
                self._end(lease_id, getattr(base, name)(**fields))
            case _:
                raise ValueError

    def _awaited(self, lease_id: str) -> Call | None:
        return call if (call := self._calls.get(lease_id)) and not call.abandoned else None

    def _log(self, event: str, **fields: object) -> None:
        log.warning(event, extra={"fields": {"target": self._launch.target, **fields}})
