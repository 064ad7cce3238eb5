"""Stands in for the chat platform, as a webhook receiver and as an adapter, and writes down all that it takes."""

from dataclasses import replace

from aiohttp import web

from raven_reliability.client import Outcome, Outgoing
from raven_reliability.drill.evidence import MARKED, Call
from raven_reliability.drill.ports import HOST, free_port


class Channel:
    def __init__(self, calls: list[Call]) -> None:
        self._calls, self._port = calls, free_port()
        self._runner: web.ServerRunner | None = None
        self.url = f"http://{HOST}:{self._port}/"
        self.hangs_up = self.fails = False
        self.hang_ups = self.failed_replies = 0

    async def up(self) -> None:
        self._runner = web.ServerRunner(web.Server(self._receive, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, self._port).start()

    async def down(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def send(self, message: Outgoing) -> Outcome | None:
        """What the adapter of the channel MARKED does with each message."""
        if self.fails:
            self.failed_replies += message.type == "reply"
            return Outcome("unknown", "http_502")
        name = message.context["name"]
        self._calls.append(Call(message.key, message.type, name, MARKED, message.conversation, message.text))
        return None

    async def _receive(self, request: web.BaseRequest) -> web.Response:
        if self.fails:
            return web.Response(status=502)
        try:
            event = await request.json()
            data = event["data"]
            key, name = request.headers["webhook-id"], data["context"]["name"]
            call = Call(key, event["type"], name, data["channel"], data["conversation"], data["text"])
            call = replace(call, file_ids=[file["id"] for file in data["attachments"]])
            self._calls.append(replace(call, draft=data.get("draft", False), choices=data.get("choices", ())))
        except (ConnectionError, ValueError, LookupError, TypeError):  # such as from a sender killed in mid-request
            return web.Response(status=400)
        if self.hangs_up and request.transport:
            self.hang_ups += 1
            request.transport.abort()
        return web.Response()
