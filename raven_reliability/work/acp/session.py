"""One conversation's session: opening it in a process of the agent, and routing what the agent says in it."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from acp import RequestError

from raven_reliability.client import Client
from raven_reliability.work.acp.agent import SETUP_SECONDS, Agent, Json
from raven_reliability.work.acp.prompt import Prompt
from raven_reliability.work.acp.records import Record, Records
from raven_reliability.work.acp.requests import read_request
from raven_reliability.work.acp.speech import Speech
from raven_reliability.work.acp.unasked import Unasked

# The protocol does not say that an agent will speak later. The titles of its tools are the only sign.
SPEAKS_LATER = re.compile(r"cron|remind|schedul|wake|timer|spawn|subagent|research", re.IGNORECASE)
REPLAY_QUIET_SECONDS = 0.3  # an agent may answer a load before it has replayed everything


@dataclass(frozen=True)
class Settings:
    folder: Path | None  # where the agent works. Without it, each session has its own
    max_sessions: int
    answer_seconds: float


class Session:
    def __init__(self, record: Record, records: Records, client: Client, settings: Settings) -> None:
        self.record, self._records, self._settings = record, records, settings
        self.folder = records.folder(record.key)
        self._own_folders = [settings.folder, self.folder] if settings.folder else [self.folder]
        self.unasked = Unasked(client, record, self.save, Speech(self._own_folders))
        self.agent: Agent | None = None  # the process in which it was last opened
        self.prompt: Prompt | None = None  # until its ending has been taken
        self.lock, self.users = asyncio.Lock(), 0
        self._is_replaying, self._heard_at = False, 0.0

    @property
    def is_open(self) -> bool:
        return bool(self.agent and not self.agent.over.is_set())

    @property
    def is_in_use(self) -> bool:
        return bool(self.users or self.prompt)

    def save(self) -> None:
        self._records.write(self.record)

    async def reopen(self, agent: Agent) -> bool:
        """False if the agent no longer has it."""
        self.leave()
        if agent.is_openclaw and self.record.in_prompt:
            return False  # no cancel reaches a prompt whose bridge has died, and the next would hang behind it
        # Asked to resume an unknown session, hermes makes one under another id. Asked to load it, it answers {}.
        methods = {
            "session/resume": agent.can("sessionCapabilities", "resume") and not agent.is_hermes,
            "session/load": agent.can("loadSession"),
        }
        self._join(agent)
        self._is_replaying = True
        try:
            for method in (method for method, is_offered in methods.items() if is_offered):
                with suppress(RequestError):
                    if await self._set_up(agent, method, sessionId=self.record.session_id) or not agent.is_hermes:
                        if method == "session/load":
                            await self._let_the_replay_end()
                        self._is_replaying = False
                        return True
            return False
        finally:
            if self._is_replaying:
                self._is_replaying = False
                self.leave()

    async def open_anew(self, agent: Agent) -> None:
        self.leave()
        self.agent = agent  # so that it is not stopped meanwhile
        try:
            opened = await self._set_up(agent, "session/new")
        finally:
            self.agent = None
        self.record.session_id, self.record.reminds, self.record.in_prompt = opened["sessionId"], False, False
        self._join(agent)

    async def close(self) -> None:
        agent = self.agent
        self.leave()
        if agent and not agent.over.is_set():
            agent.abandoned += 1
            if agent.can("sessionCapabilities", "close"):
                with suppress(RequestError, ConnectionError, TimeoutError):
                    await asyncio.wait_for(agent.call("session/close", sessionId=self.record.session_id), SETUP_SECONDS)
                    agent.abandoned -= 1

    def leave(self) -> None:
        if self.agent:
            self.agent.listeners.pop(self.record.session_id, None)
        self.agent = None

    def begin_prompt(self, agent: Agent, blocks: list[Json]) -> Prompt:
        self.record.in_prompt = True
        self.save()
        self.prompt = Prompt(agent, self.record.session_id, blocks, Speech(self._own_folders))
        return self.prompt

    async def end_prompt(self) -> None:
        """Cancels it, unless it has ended."""
        if prompt := self.prompt:
            await prompt.cancel()
            self.prompt, self.record.in_prompt = None, not prompt.has_ended or prompt.error == "agent_exited"
            if not prompt.has_ended:
                self.leave()  # or what it goes on to say would be taken for a reminder
            self.save()

    def hear(self, update: Json) -> None:
        self._heard_at = time.monotonic()
        if self._is_replaying:
            return
        is_tool = update.get("sessionUpdate") == "tool_call"
        if is_tool and not self.record.reminds and SPEAKS_LATER.search(str(update.get("title")).partition(":")[0]):
            self.record.reminds = True
            self.save()
        (self.prompt if self.prompt and not self.prompt.has_ended else self.unasked).hear(update)

    async def decide(self, method: str, params: Json) -> Json:
        if self.prompt and not self.prompt.has_ended:
            return await self.prompt.decide(method, params, self._settings.answer_seconds)
        request = read_request(method, params, self.unasked.speech.tools)  # only a turn can hold a question
        self.unasked.say(request.apology)
        return request.refusal

    def _join(self, agent: Agent) -> None:
        self.agent, agent.listeners[self.record.session_id] = agent, self

    async def _set_up(self, agent: Agent, method: str, **params: str) -> Json:
        self.folder.mkdir(exist_ok=True)
        try:
            async with asyncio.timeout(SETUP_SECONDS):
                return await agent.call(method, cwd=str(self._own_folders[0]), mcpServers=[], **params)
        except TimeoutError:
            agent.retiring = True
            raise

    async def _let_the_replay_end(self) -> None:
        self._heard_at = time.monotonic()
        give_up_at = self._heard_at + SETUP_SECONDS
        while time.monotonic() < min(self._heard_at + REPLAY_QUIET_SECONDS, give_up_at):
            await asyncio.sleep(REPLAY_QUIET_SECONDS / 3)
