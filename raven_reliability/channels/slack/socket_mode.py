"""Socket Mode. slack_sdk keeps the socket; we read it in order, and acknowledge after the commit."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.web.async_client import AsyncWebClient

from raven_reliability.channels.chat import Deaf, Inlet
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.slack.api import Api, Refusal
from raven_reliability.channels.slack.events import Reader

CONNECT_SECONDS = 15
CHECK_EVERY_SECONDS = 0.5


class Socket(SocketModeClient):
    async def process_messages(self) -> None:
        """The SDK would give each envelope a task of its own, out of order, and reconnect without a catch-up."""

    async def relay(self, inlet: Inlet, new_reader: Callable[[], Reader]) -> None:
        """Returns when the socket is gone. Slack sends again what was not acknowledged."""
        while frames := await self._frames():
            reader, acks, goodbye = new_reader(), [], None
            for frame in frames:
                try:
                    envelope = json.loads(frame)
                    acks += [envelope["envelope_id"]] if "envelope_id" in envelope else []
                    if envelope.get("type") == "events_api":
                        reader.add_callback(envelope["payload"], delayed=bool(envelope.get("retry_attempt")))
                    elif envelope.get("type") == "disconnect":
                        goodbye = str(envelope.get("reason") or "disconnected")
                except UNREADABLE:
                    reader.skipped += 1
            await inlet.accept(reader.messages, skipped=reader.skipped)
            for envelope_id in acks:
                await self.send_message(json.dumps({"envelope_id": envelope_id}))
            if goodbye:
                raise Deaf(goodbye)

    async def _frames(self) -> list[str]:
        queue = self.message_queue
        while not queue.empty() or await self.is_connected():
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_EVERY_SECONDS):
                    first = await queue.get()
                return [first, *(queue.get_nowait() for _ in range(queue.qsize()))]
        return []


@asynccontextmanager
async def connected(api: Api) -> AsyncIterator[Socket]:
    """`api` has the app-level token."""
    web_client = AsyncWebClient(base_url=api.url, retry_handlers=[])
    socket = Socket(api.token.reveal(), web_client=web_client, auto_reconnect_enabled=False)
    socket.proxy = None  # like every other call of ours, it takes no proxy from the environment
    try:
        async with asyncio.timeout(CONNECT_SECONDS):  # the SDK would try one address for ever
            answer = await api.call("apps.connections.open")
            if answer.error:
                raise Refusal(answer)
            socket.wss_uri = answer.body["url"]
            await socket.connect()  # type: ignore[no-untyped-call]
        yield socket
    finally:
        await socket.close()  # type: ignore[no-untyped-call]
