"""A proxy between the service and a platform, which can hold one call of each conversation open."""

import asyncio
from collections import defaultdict

import aiohttp
from aiohttp import web
from yarl import URL

from tests.fakes.server import FakeServer


class Gate(FakeServer):
    """`stops[conversation] = (call, when)`: hold that call "before" the platform has it, or "after" it was applied."""

    def __init__(self, platform):
        super().__init__()
        self.platform, self.stops, self.held = platform, {}, set()
        self.calls = defaultdict(list)  # those that the platform accepted
        self._opened = asyncio.Event()

    def open(self):
        """Drop the held calls unanswered, and hold no more."""
        self._loop.call_soon_threadsafe(self._opened.set)

    async def handle(self, request):
        body = await request.read()
        conversation, call = self.platform.classify(request.method, request.path, body) or (None, None)
        stop, when = (None, None) if self._opened.is_set() else self.stops.get(conversation, (None, None))
        # Once held, every repeat of the call is held too: only the kill may end it.
        if call and call == stop and (when == "before" or conversation in self.held):
            return await self._hold(request, conversation)
        response = await self._forward(request, body)
        if call and response.status in (200, 204):
            self.calls[conversation].append(call)
            if call == stop:
                return await self._hold(request, conversation)
        return response

    async def _hold(self, request, conversation):
        self.held.add(conversation)
        await self._opened.wait()
        if request.transport:
            request.transport.abort()
        return web.Response(status=502)

    async def _forward(self, request, body):
        headers = {key: value for key, value in request.headers.items() if key.lower() != "host"}
        url = URL(self.platform.url + request.raw_path, encoded=True)
        async with aiohttp.request(request.method, url, data=body or None, headers=headers) as answer:
            passed_on = "Content-Type", "Retry-After", "x-encrypted-param", "X-RateLimit-"
            kept = {key: value for key, value in answer.headers.items() if key.startswith(passed_on)}
            return web.Response(status=answer.status, body=await answer.read(), headers=kept)
