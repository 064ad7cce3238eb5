"""Limits on what clients can use up: time, buffered bytes and connections.

At a limit, the oldest connections are evicted. Refusing the newest would let stalled clients keep everyone else out.
"""

import asyncio
import resource
import select
import time
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from aiohttp import HttpVersion11, web

from outbox.base.http import READ_BUFFER_BYTES

STALL_SECONDS = 30  # for each step in which we wait for the client
MOST_CONNECTIONS = 10_000
SMALL_BYTES = 16 * 1024  # a connection may always buffer this much
MOST_LARGE_BYTES = 128 * 1024 * 1024  # in total, for the connections that buffer more
PROTOCOL: dict[str, Any] = {
    "access_log": None,
    "auto_decompress": False,
    "read_bufsize": READ_BUFFER_BYTES,
    "lingering_time": STALL_SECONDS,
    "max_line_size": 64 * 1024,
    "max_field_size": 64 * 1024,  # on localhost, a browser sends every other program's cookies too
}


class Step(Enum):
    HEADERS = auto()  # or idle
    BODY = auto()
    VIEW = auto()  # our code is running: there is no time limit, and the connection cannot be evicted
    ANSWER = auto()
    DISCARDING = auto()  # the rest of a body that is refused


class Connections:
    def __init__(self) -> None:
        self._stepped_at: OrderedDict[Connection, float] = OrderedDict()  # the oldest first
        self._large: dict[Connection, int] = {}  # the bytes that each buffers, the oldest first
        self._large_bytes = 0

    def __len__(self) -> int:
        return len(self._stepped_at)

    def add(self, connection: "Connection") -> None:
        self._stepped_at[connection] = time.monotonic()
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(self._stepped_at) > min(MOST_CONNECTIONS, open_files // 2):
            next(iter(self._stepped_at)).abort()

    def remove(self, connection: "Connection") -> None:
        self._stepped_at.pop(connection, None)

    def note_step(self, connection: "Connection") -> None:
        if connection in self._stepped_at:
            self._stepped_at[connection] = time.monotonic()
            self._stepped_at.move_to_end(connection)

    def note_buffered(self, connection: "Connection", size: int) -> None:
        self._large_bytes -= self._large.get(connection, 0)
        if size > SMALL_BYTES:
            self._large[connection] = size
            self._large_bytes += size
        else:
            self._large.pop(connection, None)

    def make_room_for(self, connection: "Connection") -> None:
        # An answer never evicts its own connection, or one larger than the whole limit could never be sent.
        spared = connection if connection.step is Step.ANSWER else None
        while self._large_bytes > MOST_LARGE_BYTES:
            if not (oldest := next((c for c in self._large if c.step is not Step.VIEW and c is not spared), None)):
                return
            oldest.evict()

    async def keep_closing_stalled(self) -> None:
        while True:
            await asyncio.sleep(1)
            limit = time.monotonic() - STALL_SECONDS
            for connection in [one for one, stepped_at in self._stepped_at.items() if stepped_at < limit]:
                if connection.step is not Step.VIEW:
                    connection.abort()

    def end_long_polls(self) -> None:
        for connection in self._stepped_at:
            connection.treat_as_gone()

    def retire(self, pass_on: Callable[[int], bool]) -> None:
        """Call until none is left. The idle go to the next process, and the others close after their answer."""
        for connection in list(self._stepped_at):
            connection.is_last_request = True
            if connection.step is Step.VIEW:
                connection.treat_as_gone()  # a long poll is answered now
            elif connection.is_idle and pass_on(connection.descriptor):
                connection.abort()  # only our descriptor of it


class Connection(web.RequestHandler):
    """aiohttp's HTTP/1.1 protocol, reporting what it uses to `Connections`. It is also a long poll's `Peer`."""

    def __init__(self, server: web.Server, connections: Connections) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, **PROTOCOL)
        self._connections = connections
        self.left: asyncio.Future[None] = loop.create_future()
        self.step = Step.HEADERS
        self.buffered = 0  # the bytes received since the last answer, and those of the answer being written
        self.header_bytes = self.body_bytes = 0  # of the present request
        self.body = bytearray()  # while it arrives
        self.is_last_request = False

    @property
    def is_idle(self) -> bool:
        """Every answer has been written, and no byte of the next request has been read."""
        awaits_request = self._waiter is not None and not self._waiter.done()
        unwritten = self._transport.is_closing() or self._transport.get_write_buffer_size()
        return awaits_request and not (self.buffered or unwritten or self.left.done())

    @property
    def sent_ahead(self) -> bool:
        """Whether it has sent much besides the present request. aiohttp keeps that, so it must stay counted."""
        return self.buffered - self.header_bytes - self.body_bytes > SMALL_BYTES

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # so that an answer counts until its last byte has gone
        self._transport, self.descriptor = transport, transport.get_extra_info("socket").fileno()
        self._connections.add(self)

    def data_received(self, data: bytes) -> None:
        parsed = self._request_count
        super().data_received(data)
        if self.step is Step.HEADERS and self._request_count > parsed:
            self.begin(Step.BODY)
        if self.step is Step.DISCARDING and not self.writing_paused:
            return
        self.set_buffered(self.buffered + len(data))
        if self.step is Step.VIEW and self.sent_ahead:
            self.abort()  # it cannot be evicted in this step, so it could fill our memory

    def connection_lost(self, error: BaseException | None) -> None:
        super().connection_lost(error)
        self._forget()

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """aiohttp would quote what is not HTTP back to its sender, and log it as a fault of ours."""
        if status != 400:
            return super().handle_error(request, status, exc, message)
        response = web.Response(status=400)
        response.force_close()
        return response

    async def ask_for_body(self, request: web.BaseRequest) -> None:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def is_there(self) -> bool:
        """The loop may not have read the hang-up yet. Nothing else arrives while a caller awaits its answer."""
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        return not poller.poll(0) and not self.left.done()

    def treat_as_gone(self) -> None:
        if not self.left.done():
            self.left.set_result(None)

    def begin(self, step: Step) -> None:
        self.step = step
        self._connections.note_step(self)

    def set_buffered(self, size: int) -> None:
        if self.left.done() and self.step is not Step.VIEW:
            size = 0
        grown, self.buffered = size > self.buffered, size
        self._connections.note_buffered(self, size)
        if grown:
            self._connections.make_room_for(self)

    def evict(self) -> None:
        """One that is still sending its body can be told to try again."""
        if self.step is Step.BODY:
            self.discard_body()
        else:
            self.abort()

    def discard_body(self) -> None:
        self.begin(Step.DISCARDING)
        self.body = bytearray()
        self.set_buffered(self.header_bytes)

    def abort(self) -> None:
        self._transport.abort()
        self._forget()

    def _forget(self) -> None:
        self._connections.remove(self)
        self.treat_as_gone()
        self.set_buffered(self.buffered)
