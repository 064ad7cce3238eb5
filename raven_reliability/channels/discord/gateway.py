"""One connection to the gateway. It reads and beats by itself, so that a slow commit does not end it."""

import asyncio
import json
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from aiohttp import ClientError, ClientSession, ClientWebSocketResponse, ClientWSTimeout, WSMsgType
from yarl import URL

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Deaf
from raven_reliability.channels.discord.api import UNREADABLE_ANSWER, USER_AGENT, Api
from raven_reliability.channels.reading import UNREADABLE

CONNECT_SECONDS = 15
KEEP_THE_SESSION = 4000  # closing with 1000 or 1001 would end it
LARGEST_FRAME_BYTES = 64 * 1024 * 1024  # a large server is described in one
MOST_WAITING_BYTES = 64 * 1024 * 1024  # then we hang up, and a resume brings the rest
BATCH_SIZE = 100
# Trying again cannot mend these.
FATAL = {
    4004: "bad_token",
    4010: "invalid_shard",
    4011: "sharding_required",
    4012: "invalid_api_version",
    4013: "invalid_intents",
    4014: "disallowed_intents",
}


class Closed(Deaf):
    """After a fatal code, only a reload or a restart connects again."""

    def __init__(self, number: int | None) -> None:
        fatal = FATAL.get(number or 0)
        super().__init__(fatal or (f"closed_{number}" if number else "disconnected"), float("inf") if fatal else None)


class Op(IntEnum):
    UNREADABLE = -2  # ours
    CLOSED = -1  # ours. Its data is the close code, if there was one
    DISPATCH = 0
    HEARTBEAT = 1
    IDENTIFY = 2
    RESUME = 6
    RECONNECT = 7
    INVALID_SESSION = 9
    HELLO = 10
    HEARTBEAT_ACK = 11


@dataclass(frozen=True, repr=False)
class Frame:
    op: int
    data: Any = None
    event: str = ""
    sequence: int | None = None
    size: int = 0
    came_at: float = field(default_factory=time.monotonic)

    @classmethod
    def read(cls, text: str) -> "Frame":
        try:
            said = json.loads(text)
            sequence = None if said.get("s") is None else int(said["s"])
            return cls(int(said["op"]), said.get("d"), str(said.get("t") or ""), sequence, len(text))
        except UNREADABLE:
            return cls(Op.UNREADABLE)


class Gateway:
    def __init__(self, socket: ClientWebSocketResponse, sequence: Callable[[], int | None]) -> None:
        self._socket, self._sequence = socket, sequence
        self._frames: asyncio.Queue[Frame] = asyncio.Queue()
        self._waiting_bytes = 0
        self._is_answered = True

    async def send(self, op: Op, data: Any) -> None:
        await self._socket.send_json({"op": op, "d": data})

    async def frames(self, seconds: float) -> list[Frame]:
        """Those that have come, in order. There are none if nothing comes in that time."""
        try:
            async with asyncio.timeout(seconds):
                frames = [await self._frames.get()]
        except TimeoutError:
            return []
        frames += [self._frames.get_nowait() for _ in range(min(self._frames.qsize(), BATCH_SIZE))]
        self._waiting_bytes -= sum(frame.size for frame in frames)
        return frames

    async def receive(self) -> None:
        code = None
        try:
            while self._waiting_bytes < MOST_WAITING_BYTES:
                message = await self._socket.receive()
                if message.type != WSMsgType.TEXT:
                    code = message.data if message.type == WSMsgType.CLOSE else None
                    break
                self._frames.put_nowait(frame := Frame.read(message.data))
                self._waiting_bytes += frame.size
                self._is_answered |= frame.op == Op.HEARTBEAT_ACK
                if frame.op == Op.HEARTBEAT:
                    await self._beat()
        finally:
            self._frames.put_nowait(Frame(Op.CLOSED, code))

    async def keep_beating(self, seconds: float) -> None:
        """A beat that is still unanswered at the next one shows that the connection is dead."""
        await asyncio.sleep(seconds * random.random())
        while self._is_answered:
            self._is_answered = False
            await self._beat()
            await asyncio.sleep(seconds)
        self._frames.put_nowait(Frame(Op.CLOSED))

    async def _beat(self) -> None:
        with suppress(ClientError, OSError):  # `receive` learns why
            await self.send(Op.HEARTBEAT, self._sequence())


@asynccontextmanager
async def connected(http: ClientSession, url: str, sequence: Callable[[], int | None]) -> AsyncIterator[Gateway]:
    """Yields once the gateway has said hello. `sequence` gives the number that a heartbeat confirms."""
    async with asyncio.timeout(CONNECT_SECONDS):
        socket = await http.ws_connect(
            URL(url).update_query(v=10, encoding="json"),
            headers={"User-Agent": USER_AGENT},
            autoclose=False,  # aiohttp would answer a close with 1000
            timeout=ClientWSTimeout(ws_close=1),
            max_msg_size=LARGEST_FRAME_BYTES,
        )
    gateway, tasks = Gateway(socket, sequence), []
    try:
        hello = await socket.receive(CONNECT_SECONDS)
        match Frame.read(hello.data):
            case Frame(Op.HELLO, {"heartbeat_interval": int(interval) | float(interval)}) if interval > 0:
                tasks = [asyncio.create_task(job) for job in (gateway.receive(), gateway.keep_beating(interval / 1000))]
            case _:
                raise Closed(hello.data if hello.type == WSMsgType.CLOSE else None)
        yield gateway
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await socket.close(code=KEEP_THE_SESSION)


async def ask_for_gateway(api: Api) -> tuple[str, float]:
    """Its address, and the seconds until a new session may begin.

    Discord's own count includes other programs with this token, so we leave the last tenth of it alone.
    """
    async with asyncio.timeout(CONNECT_SECONDS):
        answer = await api.call("GET /gateway/bot")
    match answer:
        case {
            "url": str(url),
            "session_start_limit": {"total": int(total), "remaining": int(left), "reset_after": int(milliseconds)},
        } if left <= total // 10:
            return url, max(milliseconds / 1000, 1)
        case {"url": str(url)}:
            return url, 0
    raise Refusal(UNREADABLE_ANSWER)
