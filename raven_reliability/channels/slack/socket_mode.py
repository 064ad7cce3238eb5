"""Socket Mode. Envelopes are read in order, and acknowledged after the commit."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import ClientWebSocketResponse, WSMsgType

from raven_reliability.channels.chat import Deaf, Inlet
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.slack.api import CREDENTIALS, Api
from raven_reliability.channels.slack.causes import BAD_APP_TOKEN
from raven_reliability.channels.slack.events import Reader

CONNECT_SECONDS = 15
PING_AFTER_SECONDS = 10  # of silence. With no answer in half as long again, the socket is closed
LARGEST_FRAME_BYTES = 64 * 1024 * 1024  # a larger one ends the socket, and Slack would only send it again


class Socket:
    def __init__(self, connection: ClientWebSocketResponse) -> None:
        self._connection = connection
        self._frames: asyncio.Queue[str | None] = asyncio.Queue()

    async def receive(self) -> None:
        """Slack's pings are answered only while something reads, so this goes on during a slow commit."""
        try:
            async for frame in self._connection:
                if frame.type == WSMsgType.TEXT:
                    self._frames.put_nowait(frame.data)
        finally:
            self._frames.put_nowait(None)

    async def relay(self, inlet: Inlet, new_reader: Callable[[], Reader], *, acknowledges: bool = True) -> None:
        """Returns when the socket is gone. Slack sends again what was not acknowledged."""
        while True:
            frames = [await self._frames.get(), *(self._frames.get_nowait() for _ in range(self._frames.qsize()))]
            reader, acks, disconnect_reason = new_reader(), [], None
            for frame in filter(None, frames):
                try:
                    envelope = json.loads(frame)
                    acks += [envelope["envelope_id"]] if "envelope_id" in envelope else []
                    if envelope.get("type") in ("events_api", "interactive"):
                        reader.add_callback(envelope["payload"], delayed=bool(envelope.get("retry_attempt")))
                    elif envelope.get("type") == "disconnect":
                        disconnect_reason = str(envelope.get("reason") or "disconnected")
                except UNREADABLE:
                    reader.skipped += 1
            await inlet.accept(reader.messages, skipped=reader.skipped)
            for envelope_id in acks if acknowledges else ():
                await self._connection.send_json({"envelope_id": envelope_id})
            if disconnect_reason:
                raise Deaf(disconnect_reason)
            if frames[-1] is None:
                return


@asynccontextmanager
async def connected(api: Api) -> AsyncIterator[Socket]:
    """`api` has the app-level token."""
    async with asyncio.timeout(CONNECT_SECONDS):
        answer = await api.call("apps.connections.open")
        if answer.error in CREDENTIALS:
            raise Deaf(BAD_APP_TOKEN)
        if answer.error:
            raise answer.refusal()
        url = answer.body["url"]
        connection = await api.http.ws_connect(url, heartbeat=PING_AFTER_SECONDS, max_msg_size=LARGEST_FRAME_BYTES)
    async with connection:
        socket = Socket(connection)
        receiving = asyncio.create_task(socket.receive())
        try:
            yield socket
        finally:
            receiving.cancel()
