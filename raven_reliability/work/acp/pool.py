"""Keep one process of the agent running, with a bounded number of sessions open in it.

One process serves every conversation: Raven's reminders fire in whichever of its processes sees them first.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from raven_reliability.client import Client
from raven_reliability.work.acp.agent import Agent, Launch, NotStarted
from raven_reliability.work.acp.records import Record, Records
from raven_reliability.work.acp.session import Session, Settings

log = logging.getLogger("raven_reliability.work")

UPKEEP_SECONDS = 0.25
RESTART_SECONDS = 5  # between starts that no turn is waiting for
TIDY_SECONDS = 86400
LAST_WORDS_SECONDS = 2
SET_ASIDE = "I have had to put this conversation aside, so I cannot remind you of anything here until you write again."


class Pool:
    def __init__(self, client: Client, launch: Launch, records: Records, settings: Settings) -> None:
        self._client, self._launch, self._records, self._settings = client, launch, records, settings
        self.sessions: dict[str, Session] = {}  # those that are open, in use or awaited
        self._agents: list[Agent] = []  # the last is the current one
        self._restart_at = self._tidy_at = 0.0

    async def agent(self) -> Agent:
        if not (self._agents and self._agents[-1].takes_prompts):
            self._agents.append(Agent(self._launch))
            self._restart_at = time.monotonic() + RESTART_SECONDS
        await (agent := self._agents[-1]).started()
        return agent

    @asynccontextmanager
    async def using(self, key: str) -> AsyncIterator[Session]:
        """A conversation's next turn can be claimed before we have heard that its last was stopped."""
        session = self.sessions.get(key) or self._add(self._records.read(key))
        session.users += 1
        try:
            async with session.lock:
                yield session
        finally:
            session.users -= 1

    async def keep_up(self) -> None:
        while True:
            try:
                self._stop_the_retired()
                await self._tidy()
                await self._make_room()
                await self._listen()
            except Exception:  # such as a full disk
                log.exception("acp.upkeep_failed")
                await asyncio.sleep(RESTART_SECONDS)
            await asyncio.sleep(UPKEEP_SECONDS)

    async def close(self) -> None:
        sessions = list(self.sessions.values())
        try:
            await asyncio.gather(*(session.end_prompt() for session in sessions))
        finally:
            for agent in self._agents:
                agent.over.set()
            await asyncio.gather(*(agent.life for agent in self._agents))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(one.unasked.flush() for one in sessions)), LAST_WORDS_SECONDS)

    def _add(self, record: Record) -> Session:
        session = self.sessions[record.key] = Session(record, self._records, self._client, self._settings)
        return session

    def _stop_the_retired(self) -> None:
        self._agents = [agent for agent in self._agents if not agent.life.done()]
        needed = {one.agent for one in self.sessions.values() if one.users or (one.prompt and not one.prompt.has_ended)}
        for agent in self._agents:
            agent.retiring |= agent.abandoned >= self._settings.max_sessions
            if agent.retiring and agent not in needed:
                agent.over.set()

    async def _tidy(self) -> None:
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + TIDY_SECONDS
            for record in self._records.tidy():
                (self.sessions.get(record.key) or self._add(record)).unasked.send_soon()

    async def _make_room(self) -> None:
        """Those in which the agent may yet speak are closed last."""
        idle = [session for session in self.sessions.values() if not session.is_in_use]
        held = [session for session in idle if session.is_open or session.record.is_awaited]
        held.sort(key=lambda session: (session.record.is_awaited, session.record.used_at), reverse=True)
        for session in held[self._settings.max_sessions :]:
            if not session.is_in_use:
                async with self.using(session.record.key):
                    await session.close()
                    self._set_aside(session)
        for session in idle:
            if not (session.is_in_use or session.is_open or session.record.is_awaited or session.unasked.is_busy):
                del self.sessions[session.record.key]

    async def _listen(self) -> None:
        """An agent delivers a reminder only to a session that is open."""
        if not (self._agents and self._agents[-1].takes_prompts) and time.monotonic() < self._restart_at:
            return
        with suppress(NotStarted, ConnectionError, TimeoutError):
            agent = await self.agent()
            for session in list(self.sessions.values()):
                if session.record.is_awaited and not (session.is_open or session.users):
                    async with self.using(session.record.key):
                        if not await session.reopen(agent):
                            self._set_aside(session)

    def _set_aside(self, session: Session) -> None:
        log.info("acp.session_closed", extra={"fields": {"session": session.record.key}})
        if session.record.is_awaited:
            session.record.set_aside = True
            session.unasked.say(SET_ASIDE)
