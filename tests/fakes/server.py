"""The base of every stand-in: an aiohttp application on a thread of its own, which can go down and come back."""

import asyncio
import threading

from aiohttp import web

from tests.harness.waiting import free_port


class FakeServer:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._runner = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    async def handle(self, request):
        raise NotImplementedError

    def __enter__(self):
        self._thread.start()
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self.call(self._end_handlers())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def up(self):
        self.call(self._up())

    def down(self):
        """Refuse connections, and drop those that are open."""
        if self._runner:
            self.call(self._runner.cleanup())
            self._runner = None

    async def _end_handlers(self):
        """aiohttp forgets a handler whose client has hung up, such as that of a long poll."""
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.1)

    async def _up(self):
        application = web.Application(client_max_size=64 * 1024 * 1024)
        application.router.add_route("*", "/{path:.*}", self.handle)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
