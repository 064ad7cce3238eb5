"""Hear the gateway: resume the stored session or begin a new one, and commit each sequence after its messages."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack, suppress

from aiohttp import ClientError

from raven_reliability.channels.chat import Deaf, Inlet
from raven_reliability.channels.discord import buttons
from raven_reliability.channels.discord.api import Api
from raven_reliability.channels.discord.catching_up import CatchUp
from raven_reliability.channels.discord.cursor import APART_SECONDS, Cursor, Session
from raven_reliability.channels.discord.events import Reader
from raven_reliability.channels.discord.gateway import Closed, Frame, Gateway, Op, ask_for_gateway, connected
from raven_reliability.channels.discord.latecomers import Latecomers
from raven_reliability.channels.discord.places import snowflake
from raven_reliability.channels.reading import UNREADABLE

INTENTS = 1 << 0 | 1 << 9 | 1 << 12 | 1 << 15  # servers, their messages, direct messages, and messages' content
ENDS_THE_SESSION = (4003, 4007, 4009)
MOST_FAILED_RESUMES = 5
ENDINGS = (Op.CLOSED, Op.RECONNECT, Op.INVALID_SESSION)
ASK_AGAIN_SECONDS = 600  # whether Discord allows a new session yet
ANSWER_SECONDS = 30
QUIET_SECONDS = 5
CATCH_UP_FIRST_SECONDS = 10  # live events wait this long for older ones
FRESH_SECONDS = 1  # an event that waited longer may be older than a question


class Listening:
    """Only this task stores the cursor, and only once all that it has read is stored."""

    def __init__(self, inlet: Inlet, api: Api, reader: Reader, people: list[str], known: set[str]) -> None:
        self.inlet, self.api, self.reader, self.people = inlet, api, reader, people
        self.cursor = Cursor.of(inlet.cursor, reader.bot)
        self._latecomers = Latecomers(api, reader, known)
        self._is_live = False  # the session has begun, or has replayed all that we missed
        self._settling = 0
        self._catching_up: asyncio.Task[None] | None = None

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            gateway = await (self._resume(stack, session) if (session := self.cursor.session) else self._begin(stack))
            try:
                await self._relay(gateway)
            finally:
                if self._catching_up:
                    self._catching_up.cancel()
                    await asyncio.gather(self._catching_up, return_exceptions=True)

    async def _resume(self, stack: AsyncExitStack, session: Session) -> Gateway:
        try:
            gateway = await self._connect(stack, session.url)
        except (ClientError, OSError, Closed):  # that host may be gone. The usual one resumes, or says that it cannot
            gateway = await self._connect(stack, (await ask_for_gateway(self.api))[0])
        await gateway.send(
            Op.RESUME, {"token": self.api.token.reveal(), "session_id": session.id, "seq": session.sequence}
        )
        return gateway

    async def _begin(self, stack: AsyncExitStack) -> Gateway:
        if (wait := self.cursor.identifies.seconds_to_wait()) > APART_SECONDS:
            await self.inlet.remember(self.cursor.model_dump())  # it is corrected if the clock went back
            raise Deaf("too_many_sessions", wait)
        await asyncio.sleep(wait)
        url, wait = await ask_for_gateway(self.api)
        if wait:
            raise Deaf("session_start_limit", min(wait, ASK_AGAIN_SECONDS))
        gateway = await self._connect(stack, url)
        # Counted first: a crash loop that forgot its calls would get the token reset.
        self.cursor.identifies.add_one()
        await self.inlet.remember(self.cursor.model_dump())
        properties = {"os": sys.platform, "browser": "raven-reliability", "device": "raven-reliability"}
        await gateway.send(
            Op.IDENTIFY, {"token": self.api.token.reveal(), "intents": INTENTS, "properties": properties}
        )
        return gateway

    async def _connect(self, stack: AsyncExitStack, url: str) -> Gateway:
        return await stack.enter_async_context(connected(self.api.http, url, self._stored_sequence))

    def _stored_sequence(self) -> int | None:
        """Discord may forget what a heartbeat confirms, so that is never more than we have stored."""
        session = Cursor.of(self.inlet.cursor, self.cursor.bot).session
        return session.sequence if session else None

    async def _relay(self, gateway: Gateway) -> None:
        answered_at = time.monotonic()
        while True:
            frames = await gateway.frames(QUIET_SECONDS)
            ending = next((frame for frame in frames if frame.op in ENDINGS), None)
            events = []
            for frame in frames:
                if frame.op == Op.DISPATCH:
                    events.append((frame, not self._is_live))
                    await self._follow(frame)
                elif frame.op == Op.HEARTBEAT_ACK:
                    self._settle()
            if self._is_live:
                await self._keep_catching_up()
            if events or self._is_live:
                await self._store(events, sum(frame.op == Op.UNREADABLE for frame in frames))
                answered_at = time.monotonic()
            if ending or time.monotonic() - answered_at > ANSWER_SECONDS:
                raise await self._end(ending or Frame(Op.CLOSED))

    async def _follow(self, frame: Frame) -> None:
        match frame.event, frame.data:
            case "READY", {"session_id": str(id), "resume_gateway_url": str(url)}:
                self.cursor.begin(Session(id=id, url=url, sequence=frame.sequence or 0))
                self._is_live = True
                # At once, or a full backlog would cost an Identify at each try to store what follows.
                await self.inlet.remember(self.cursor.model_dump())
            case "RESUMED", _ if self.cursor.session:
                self._is_live, self.cursor.session.failed_resumes = True, 0
            case "MESSAGE_CREATE", message:
                with suppress(*UNREADABLE):
                    self.cursor.note_live(int(snowflake(message["id"])))
        if self.cursor.session and frame.sequence is not None:
            self.cursor.session.sequence = frame.sequence

    def _settle(self) -> None:
        """Two channels' messages can come out of order, so `heard_until` stays a heartbeat behind the latest."""
        if self._is_live and not self.cursor.is_behind:
            self.cursor.heard_until, self._settling = self._settling or self.cursor.heard_until, self.cursor.latest

    async def _keep_catching_up(self) -> None:
        if not self.cursor.is_behind:
            return
        if not self._catching_up:
            catch_up = CatchUp(self.inlet, self.api, self.reader, self.people, self.cursor)
            self._catching_up = asyncio.create_task(catch_up.run())
            with suppress(TimeoutError):
                await asyncio.wait_for(catch_up.first_round.wait(), CATCH_UP_FIRST_SECONDS)
        if self._catching_up.done():
            self._catching_up.result()
            self.cursor.is_behind = False

    async def _store(self, events: list[tuple[Frame, bool]], skipped: int) -> None:
        messages = []
        for frame, is_replayed in events:
            delayed = is_replayed or time.monotonic() - frame.came_at > FRESH_SECONDS
            try:
                for message in await self.reader.read(frame.event, frame.data, delayed=delayed):
                    messages += [*await self._latecomers.missed_before(message, self.cursor.recent_gaps()), message]
            except UNREADABLE:
                skipped += 1
        await self.inlet.accept(messages, cursor=self.cursor.model_dump(), skipped=skipped)
        clicks = [frame.data for frame, _ in events if frame.event == "INTERACTION_CREATE"]
        await buttons.acknowledge(self.api, self.inlet, clicks)

    async def _end(self, ending: Frame) -> Deaf:
        """A session that fails to resume again and again is given up too, since history has its messages."""
        is_invalid = ending.op == Op.INVALID_SESSION
        is_over = (is_invalid and not ending.data) or (ending.op == Op.CLOSED and ending.data in ENDS_THE_SESSION)
        if session := self.cursor.session:
            session.failed_resumes += not self._is_live
            self.cursor.session = None if is_over or session.failed_resumes >= MOST_FAILED_RESUMES else session
            await self.inlet.remember(self.cursor.model_dump())
        if ending.op == Op.CLOSED:
            return Closed(ending.data)
        return Deaf("invalid_session", retry_after=1) if is_invalid else Deaf("reconnect")
