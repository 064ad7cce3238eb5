"""A webhook receiver that costs as little as possible, since it shares the machine with what is measured."""

import asyncio
import json
import threading
import time
from collections import defaultdict

from tests.harness.waiting import free_port, until

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"


class Sink:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.arrivals = []  # (wall-clock time, body)
        self._loop = asyncio.new_event_loop()

    def __enter__(self):
        listening = self._loop.create_server(lambda: Connection(self.arrivals), "127.0.0.1", self.port, backlog=4096)
        self._server = self._loop.run_until_complete(listening)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.stop)

    def wait_for(self, count, seconds=600):
        """Return when the last of `count` replies arrived."""
        until(lambda: len(self.arrivals) >= count, seconds, f"{count} replies")
        return self.arrivals[count - 1][0]

    def check(self, count, conversations):
        """Message n belongs to conversation n mod `conversations`. None may be lost, repeated or out of order."""
        seen = defaultdict(list)
        for _, body in self.arrivals:
            data = json.loads(body)["data"]
            seen[int(data["conversation"])].append(int(data["text"]))
        assert seen == {chat: list(range(chat, count, conversations)) for chat in range(min(conversations, count))}


class Connection(asyncio.Protocol):
    def __init__(self, arrivals):
        self.arrivals, self.buffer = arrivals, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.buffer += data
        head, complete, body = self.buffer.partition(b"\r\n\r\n")
        if complete and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
            self.arrivals.append((time.time(), body))
            self.buffer = b""
            self.transport.write(OK)
