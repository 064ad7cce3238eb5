"""A forward proxy, behind which made-up host names lead to the stand-ins. It ends their TLS for them."""

import asyncio
import ssl
from contextlib import closing, suppress
from urllib.parse import urlsplit

import trustme

from tests.fakes.server import FakeServer


class Proxy(FakeServer):
    """While `refusal` is set, those bytes are its whole answer."""

    def __init__(self):
        super().__init__()
        self.authority, self.refusal = trustme.CA(), None
        self.heads = []  # of the first request on each connection
        self._ports, self._tasks = {}, set()

    def serve(self, name, stand_in):
        """Return the host name that now leads to this stand-in."""
        self._ports[f"{name}.test"] = stand_in.port
        return f"{name}.test"

    def down(self):
        self.call(self._down())

    async def _up(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", self.port)

    async def _down(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader, writer):
        self._tasks.add(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.heads.append(head.decode())
            if self.refusal is not None:
                writer.write(self.refusal)
                return
            method, target, _ = head.decode().split(" ", 2)
            host = urlsplit(f"//{target}" if method == "CONNECT" else target).hostname
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._ports[host])
            if method == "CONNECT":
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                self.authority.issue_cert(host).configure_cert(context)
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(context)
            else:
                far_writer.write(head)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
