"""A stand-in for Weixin's iLink gateway. Given an old cursor, it serves again all that came after it."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from aiohttp import web

from tests.fakes.server import FakeServer


class FakeWeixin(FakeServer):
    """While `refusals[person]` is set, a send gets it: an HTTP status, or a negative `ret` inside a 200."""

    def __init__(self):
        super().__init__()
        self.inbox, self.served = [], 0
        self.refusals, self.refused = {}, defaultdict(int)
        self.shown, self.shown_at = defaultdict(list), {}
        self._news = asyncio.Event()

    def write(self, person, text, message_id=None):
        message_id = message_id or len(self.inbox) + 1
        message = {"message_id": message_id, "message_type": 1, "from_user_id": person, "context_token": f"to-{person}"}
        self.inbox.append(message | {"item_list": [{"type": 1, "text_item": {"text": text}}]})
        self._loop.call_soon_threadsafe(self._news.set)
        return message_id

    async def handle(self, request):
        match request.path.removeprefix("/ilink/bot"):
            case "/getupdates":
                return await self._updates(request, int((await request.json())["get_updates_buf"] or 0))
            case "/sendmessage":
                return self._send((await request.json())["msg"])
            case "/getuploadurl":
                return web.json_response({"upload_param": "slot"})
            case "/upload":
                await request.read()
                return web.Response(headers={"x-encrypted-param": "stored"})
            case "/getconfig":
                return web.json_response({"ret": 0, "typing_ticket": "ticket"})
            case "/sendtyping":
                return web.json_response({"ret": 0})
        return web.Response(status=404)

    async def _updates(self, request, cursor):
        while len(self.inbox) <= cursor and request.transport:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), 0.05)
            self._news.clear()
        batch = self.inbox[cursor:]
        self.served = cursor + len(batch)
        return web.json_response({"ret": 0, "msgs": batch, "get_updates_buf": str(self.served)})

    def _send(self, message):
        person, [item] = message["to_user_id"], message["item_list"]
        if refusal := self.refusals.get(person):
            self.refused[person] += 1
            return web.json_response({"ret": refusal}) if refusal < 0 else web.Response(status=refusal)
        self.shown_at[person] = time.perf_counter()
        self.shown[person].append(item["text_item"]["text"] if "text_item" in item else item["file_item"]["file_name"])
        return web.json_response({})
