"""An A2A 1.0 server as the agent. Its task outlives us, so it is found again and never submitted twice."""

import json
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from aiohttp import ClientSession

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Ask, Finding, HttpUrl
from outbox.ids import new_id
from raven_reliability.agents.a2a import wire
from raven_reliability.agents.a2a.causes import CAUSES
from raven_reliability.agents.a2a.wire import Fault, Server, Unavailable
from raven_reliability.agents.a2a.work import Work, find_task
from turns.runners.base import (
    Failure,
    NotSent,
    Result,
    Run,
    Runner,
)
from turns.runners.spool import Spool
from turns.runners.trial import PROMPT
from turns.runners.verbs import Hold, Line
from turns.runners.wire import Wire

ANSWERED = ("TASK_STATE_COMPLETED", "TASK_STATE_INPUT_REQUIRED")


class A2A(Runner):
    """An A2A 1.0 server."""

    url: Annotated[HttpUrl, Ask("The server's address")]
    api_key: Annotated[Secret | None, Ask("Its API key, if it needs one")] = None

    causes: ClassVar[Causes] = CAUSES + Runner.causes
    says_start: ClassVar[bool] = True
    reattaches: ClassVar[bool] = True
    cancels: ClassVar[bool] = True

    async def examine(self, http: ClientSession) -> list[Finding]:
        try:
            await self._server(http).call("ListTasks", {"pageSize": 1}, wire.Page)
        except Fault as fault:
            if fault.code in ("a2a_32004", "a2a_32601"):
                return [Finding(True, "the server cannot list tasks, so a send whose answer is lost parks its turn")]
            return [self.fault(fault.code)]
        return [Finding(True, "the server speaks A2A 1.0")]

    async def try_out(self, http: ClientSession) -> Finding:
        message = {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": PROMPT}]}
        try:
            status, body = await self._server(http).call_whole("SendMessage", {"message": message})
        except Fault as fault:
            return Finding(False, f"[its card cannot be read: {fault.code}]")
        ok = False
        with suppress(ValueError, LookupError, TypeError):
            sent = wire.Sent.model_validate(json.loads(body)["result"])
            ok = sent.task.status.state in ANSWERED if sent.task else bool(sent.message)
        return Finding(ok, f"HTTP {status}\n{body}")

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        work = Work(self._server(http), run, line, run.handle or {}, Spool())
        try:
            with work.spool:
                return await (work.resume() if run.mode == "resume" else work.begin())
        except Fault as fault:
            if fault.code in wire.KEY_REFUSED and await self.probe(http) in wire.KEY_REFUSED:
                await line(Hold(code=fault.code))
                if self.replay_safe and not work.handle.get("task"):
                    return NotSent(fault.code)
            return Failure("session_gone" if fault.code == wire.NOT_FOUND else fault.code)

    async def probe(self, http: ClientSession) -> str | None:
        try:
            await self._server(http).call("GetTask", {"id": new_id()}, Wire)
        except Fault as fault:
            return fault.code if isinstance(fault, Unavailable) or fault.code in wire.KEY_REFUSED else None
        return None

    async def cancel(self, handle: Any, http: ClientSession) -> bool:
        server = self._server(http)
        try:
            if not (task_id := handle.get("task")):
                if not (task := await find_task(server, handle)):
                    return False
                task_id = task.id
            await server.call("CancelTask", {"id": task_id}, Wire)
        except Fault as fault:
            return fault.code in (wire.NOT_FOUND, wire.NOT_CANCELABLE)
        return True

    def _server(self, http: ClientSession) -> Server:
        return Server(http, self.url, self.api_key.reveal() if self.api_key else None)
