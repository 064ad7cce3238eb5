"""The wire between the nodes and PostgreSQL, which can be cut on either side of a commit."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, repeat
from typing import Self

from raven_reliability.drill.ports import HOST, free_port

# The client's query and the server's confirmation. Each side sends its own in one write, after waiting for the other.
COMMIT, COMMITTED = b"Q\0\0\0\x0bCOMMIT\0", b"C\0\0\0\x0bCOMMIT\0"
QUERIES = (b"Q", b"P")
BEFORE, AFTER = "cut_before_commit", "cut_after_commit"
CHUNK_BYTES = 1 << 16


class Proxy:
    def __init__(self, server_port: int, starters: int, counts: dict[str, int]) -> None:
        self.port, self._counts = free_port(), counts
        self._server_port, self._starters = server_port, starters
        self._together = asyncio.Event()
        self._cuts: Iterator[str | None] = repeat(None)
        self._links: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, HOST, self.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        for link in self._links:
            link.cancel()
        await asyncio.gather(*self._links, return_exceptions=True)

    def cut(self, side: str | None) -> None:
        """Cut the next commit and every third after it, so that cuts also reach what follows a success."""
        self._cuts = cycle([side, None, None])

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._links.add(link := asyncio.create_task(self._link(reader, writer)))
        link.add_done_callback(self._links.discard)
        link.add_done_callback(lambda _: writer.close())

    async def _wait_for_the_others(self) -> None:
        """Hold each node's first query until all have sent theirs, so that they find the database empty at once."""
        self._counts["started_together"] += 1
        if self._counts["started_together"] == self._starters:
            self._together.set()
        await self._together.wait()

    async def _link(self, from_node: asyncio.StreamReader, to_node: asyncio.StreamWriter) -> None:
        cut_after_commit = False

        async def forward_queries() -> None:
            nonlocal cut_after_commit
            with suppress(OSError):
                while data := await from_node.read(CHUNK_BYTES):
                    if not self._together.is_set() and data.startswith(QUERIES):
                        await self._wait_for_the_others()
                    cut = next(self._cuts) if data == COMMIT else None
                    if cut == BEFORE:
                        self._counts[BEFORE] += 1
                        break
                    cut_after_commit = cut == AFTER
                    to_server.write(data)
            to_server.close()  # which ends the answers too

        with suppress(OSError):
            from_server, to_server = await asyncio.open_connection(HOST, self._server_port)
            forwarding = asyncio.create_task(forward_queries())
            try:
                while data := await from_server.read(CHUNK_BYTES):
                    if cut_after_commit and COMMITTED in data:
                        self._counts[AFTER] += 1
                        return
                    to_node.write(data)
            finally:
                forwarding.cancel()
                to_server.close()
