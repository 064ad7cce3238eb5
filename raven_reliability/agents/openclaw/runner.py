"""OpenClaw as the agent. Its run outlives us and even its gateway, so it is found again and never submitted twice."""

import asyncio
import re
from functools import cached_property
from typing import Annotated, Any, ClassVar

from aiohttp import ClientSession
from pydantic import field_validator
from yarl import URL

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Ask, Finding, check_url
from raven_reliability.agents.openclaw import stopping, trying
from raven_reliability.agents.openclaw.causes import CAUSES
from raven_reliability.agents.openclaw.gateway import Address, Fault
from raven_reliability.agents.openclaw.sending import Sender
from raven_reliability.agents.openclaw.work import Work
from turns.runners.base import Result, Run, Runner
from turns.runners.verbs import Line


class OpenClaw(Runner):
    """OpenClaw, through its gateway."""

    url: Annotated[str, Ask("The address of its gateway", "ws://127.0.0.1:18789")]
    api_key: Annotated[Secret, Ask("Its token, which is gateway.auth.token in openclaw.json")]

    causes: ClassVar[Causes] = CAUSES + Runner.causes
    says_start: ClassVar[bool] = True
    reattaches: ClassVar[bool] = True
    cancels: ClassVar[bool] = True

    @field_validator("url")
    @classmethod
    def as_http(cls, written: str) -> str:
        """One port serves both the socket and the files."""
        try:
            return check_url(re.sub(r"^ws(?=s?://)", "http", written))
        except ValueError:
            raise ValueError("must be a URL that starts with ws://, wss://, http:// or https://") from None

    async def run(self, run: Run, http: ClientSession, line: Line) -> Result:
        return await Work(self._address(http), run, line, Sender(line.files, self._one_upload)).do()

    async def probe(self, http: ClientSession) -> str | None:
        try:
            async with self._address(http).connect():
                return None
        except Fault as fault:
            return fault.code

    async def try_out(self, http: ClientSession) -> Finding:
        try:
            return await trying.try_out(self._address(http))
        except Fault as fault:
            return Finding(False, f"[the gateway did not take it: {fault.code}]")

    async def examine(self, http: ClientSession) -> list[Finding]:
        if code := await self.probe(http):
            return [self.fault(code)]
        return [Finding(True, "OpenClaw's gateway takes the token")]

    async def cancel(self, handle: Any, http: ClientSession) -> bool:
        try:
            async with self._address(http).connect() as connected:
                return await stopping.stop(connected, handle)
        except Fault:
            return False

    def _address(self, http: ClientSession) -> Address:
        return Address(http, URL(self.url), self.api_key.reveal())

    @cached_property
    def _one_upload(self) -> asyncio.Lock:
        return asyncio.Lock()
