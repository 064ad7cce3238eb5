"""One connection to OpenClaw's gateway: the handshake, calls and events of protocol 4."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import ClientError, ClientSession, ClientWebSocketResponse, WSMsgType, WSServerHandshakeError
from yarl import URL

from outbox.ids import new_id
from raven_reliability.agents.openclaw.wire import Frame, Hello
from turns.runners.wire import Wire

Shape = TypeVar("Shape", bound=Wire)
Listener = Callable[[str, Any], Awaitable[None]]

PROTOCOL = 4
# With any less, the gateway would take a sender's "/config …" for its own command, and show us no session's approvals.
SCOPE = "operator.admin"
# The one identity that needs no paired device. The gateway grants it only on loopback.
CLIENT = {"id": "gateway-client", "mode": "backend", "version": "1", "platform": "raven-reliability"}
CAPABILITIES = ["tool-events", "approvals", "session-scoped-events"]
BAD_KEY, NOT_LOCAL, WRONG_PROTOCOL, NO_GATEWAY = "bad_key", "not_local", "wrong_protocol", "no_gateway"
CLOSED = "connection closed"  # the last event that a listener gets
CALL_SECONDS = 60  # the first run after a start keeps the gateway busy for many seconds
LARGEST_FRAME_BYTES = 32 * 2**20


class Fault(Exception):
    """A call that brought no result. Its code is ours: the gateway's own words may quote a sender."""

    def __init__(self, code: str, retry_after: float | None = None) -> None:
        super().__init__(code)
        self.code, self.retry_after = code, retry_after


class Rejected(Fault):
    """The gateway will never take this call."""


class Unavailable(Fault):
    """It may work later. The call may have been acted on."""


class Busy(Unavailable):
    """The gateway itself said so."""


class LockedOut(Unavailable):
    """The gateway refuses the connection until an operator mends something."""


@dataclass(frozen=True, repr=False)
class Address:
    http: ClientSession
    url: URL  # http or https
    token: str

    @asynccontextmanager
    async def connect(self, listener: Listener | None = None) -> AsyncIterator["Gateway"]:
        try:
            async with asyncio.timeout(CALL_SECONDS):
                socket = await self.http.ws_connect(self.url, max_msg_size=LARGEST_FRAME_BYTES)
        except WSServerHandshakeError as error:
            passing = error.status == 429 or error.status >= 500
            raise (Unavailable(f"http_{error.status}") if passing else LockedOut(NO_GATEWAY)) from None
        except (ClientError, OSError):
            raise Unavailable("unreachable") from None
        gateway = Gateway(self, socket, listener)
        reading = asyncio.create_task(gateway.read())
        try:
            await gateway.shake_hands()
            yield gateway
        finally:
            reading.cancel()
            await asyncio.gather(reading, socket.close(), return_exceptions=True)


class Gateway:
    hello: Hello

    def __init__(self, address: Address, socket: ClientWebSocketResponse[bool], listener: Listener | None) -> None:
        self.address, self._socket, self._listener = address, socket, listener
        self._waiting: dict[str, asyncio.Future[Frame | None]] = {}
        self._lost = False

    async def shake_hands(self) -> None:
        params = {"minProtocol": PROTOCOL, "maxProtocol": PROTOCOL, "client": CLIENT, "caps": CAPABILITIES}
        params |= {"role": "operator", "scopes": [SCOPE], "auth": {"token": self.address.token}}
        try:
            self.hello = await self.call("connect", params, Hello)
        except Rejected as fault:
            raise LockedOut(fault.code) from None
        if SCOPE not in self.hello.scopes:
            raise LockedOut(NOT_LOCAL)

    async def call(self, method: str, params: dict[str, Any], shape: type[Shape]) -> Shape:
        if self._lost:
            raise Unavailable("connection_lost")
        answered = self._waiting[call_id := new_id()] = asyncio.get_running_loop().create_future()
        request = {"type": "req", "id": call_id, "method": method, "params": params}
        try:
            async with asyncio.timeout(CALL_SECONDS):
                await self._socket.send_str(json.dumps(request, ensure_ascii=False))
                frame = await answered
        except (ClientError, OSError):
            frame = None
        finally:
            del self._waiting[call_id]
        if not frame:
            raise Unavailable("connection_lost")
        if not frame.ok:
            raise _fault_of(frame)
        try:
            return shape.model_validate(frame.payload)
        except ValueError:
            raise Fault("bad_answer") from None

    async def read(self) -> None:
        try:
            async for message in self._socket:
                if message.type == WSMsgType.TEXT:
                    with suppress(ValueError, RecursionError):  # an event that we cannot read is not needed
                        # Not pydantic's parser, which refuses a whole frame for half a character in it.
                        await self._hear(Frame.model_validate(json.loads(message.data)))
            if self._listener:
                await self._listener(CLOSED, None)
        finally:
            self._lost = True
            for answered in self._waiting.values():
                if not answered.done():
                    answered.set_result(None)

    async def _hear(self, frame: Frame) -> None:
        if frame.event and self._listener:
            await self._listener(frame.event, frame.payload)
        elif (answered := self._waiting.get(frame.id)) and not answered.done():
            answered.set_result(frame)


def _fault_of(frame: Frame) -> Fault:
    if frame.detail.startswith("AUTH_"):
        return Rejected(BAD_KEY)
    if frame.detail.startswith(("DEVICE_", "PAIRING_")):
        return Rejected(NOT_LOCAL)
    if frame.detail == "PROTOCOL_MISMATCH":
        return Rejected(WRONG_PROTOCOL)
    if frame.code == "UNAVAILABLE" or frame.retryable:
        return Busy("agent_busy", min(frame.retry_after_ms / 1000, CALL_SECONDS))
    return Rejected("agent_rejected")
