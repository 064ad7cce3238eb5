"""hermes's run outlives us, so it is found again by its id, and never submitted twice."""

from typing import Annotated, Any, ClassVar

from aiohttp import ClientSession
from pydantic import Field
from yarl import URL

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Ask, Finding, HttpUrl, Seconds
from outbox.ids import new_id
from raven_reliability.agents.hermes import submitting, trying
from raven_reliability.agents.hermes.causes import CAUSES
from raven_reliability.agents.hermes.following import Following
from raven_reliability.agents.hermes.wire import KEY_REFUSED, Fault, Server
from turns.runners.base import Failure, Interrupted, NotSent, Result, Run, Runner
from turns.runners.verbs import Hold, Line


class Hermes(Runner):
    """hermes-agent, through its API server."""

    url: Annotated[HttpUrl, Ask("The address of its API server", "http://127.0.0.1:8642")]
    api_key: Annotated[Secret | None, Ask("Its API_SERVER_KEY")] = None
    approval_seconds: Seconds = 60  # hermes's `approvals.timeout`, which its API does not tell
    concurrency: int = Field(10, ge=1, le=1_000_000)  # hermes's own limit. A turn that waits here spends no deadline

    causes: ClassVar[Causes] = CAUSES + Runner.causes
    says_start: ClassVar[bool] = True
    reattaches: ClassVar[bool] = True
    cancels: ClassVar[bool] = True

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        server = self._server(http)
        if run.handle:
            return await Following(server, run, line, run.handle, self.approval_seconds).again()
        try:
            body, after = await submitting.prepare(server, run, line)
        except Fault as fault:
            return await self._not_begun(fault, http, line)
        try:
            handle = await submitting.submit(server, line, body, after)
        except Fault as fault:
            return await self._not_begun(fault, http, line) if fault.refused else Interrupted(fault.code)
        return await Following(server, run, line, handle, self.approval_seconds).from_the_start()

    async def _not_begun(self, fault: Fault, http: ClientSession, line: Line) -> Result:
        if fault.code in KEY_REFUSED and await self.probe(http) in KEY_REFUSED:
            await line(Hold(code=fault.code))
            return NotSent(fault.code)
        return NotSent(fault.code, fault.retry_after) if fault.passing else Failure(fault.code)

    async def cancel(self, handle: Any, http: ClientSession) -> bool:
        return await self._server(http).stop(handle["run"])

    async def probe(self, http: ClientSession) -> str | None:
        try:
            await self._server(http).status(new_id())
        except Fault as fault:
            return fault.code
        return None

    async def try_out(self, http: ClientSession) -> Finding:
        return await trying.try_out(self._server(http))

    async def examine(self, http: ClientSession) -> list[Finding]:
        code: str | None
        try:
            await self._server(http).check()
        except Fault as fault:
            code = fault.code
        else:
            code = await self.probe(http)
        return [self.fault(code) if code else Finding(True, "hermes answers, and takes the key")]

    def _server(self, http: ClientSession) -> Server:
        # hermes's own docs give its address with /v1, for chat-completions clients.
        return Server(http, URL(self.url.rstrip("/").removesuffix("/v1")), self.api_key)
