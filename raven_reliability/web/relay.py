"""Pass open connections from a retiring web process to the one that serves.

Closing an idle connection would race with its next request, and keeping it would answer that by the old configuration.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress


class Relay:
    """Both ends of a queue that every web process of one `serve` shares."""

    def __init__(self, inlet: socket.socket, outlet: socket.socket) -> None:
        self._inlet, self._outlet = inlet, outlet
        self._adopting: set[asyncio.Task[None]] = set()
        inlet.setblocking(False)
        outlet.setblocking(False)

    def pass_on(self, descriptor: int) -> bool:
        """False if the queue is full for now."""
        with suppress(OSError):
            return bool(socket.send_fds(self._inlet, [b"."], [descriptor]))
        return False

    def start_taking(self, protocol: Callable[[], asyncio.BaseProtocol]) -> None:
        async def adopt(descriptor: int) -> None:
            with suppress(OSError):
                await loop.connect_accepted_socket(protocol, socket.socket(fileno=descriptor))

        def take() -> None:
            with suppress(BlockingIOError):  # another process was quicker
                for descriptor in socket.recv_fds(self._outlet, 1, 1)[1]:
                    self._adopting.add(task := loop.create_task(adopt(descriptor)))
                    task.add_done_callback(self._adopting.discard)

        loop = asyncio.get_running_loop()
        loop.add_reader(self._outlet, take)

    def stop_taking(self) -> None:
        asyncio.get_running_loop().remove_reader(self._outlet)
