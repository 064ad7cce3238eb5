"""What both peers share: their settings, the reply, and the endpoint."""

import json
import os
import time
from functools import cache

from aiohttp import web

DATABASE_URL, SINK, DELAY = os.environ["DATABASE_URL"], os.environ["SINK"], float(os.environ["DELAY"])


@cache
def note_first_turn():
    os.write(1, f"{time.time()}\n".encode())  # in one write, since several threads can be first


def event(conversation, text):
    return json.dumps({"data": {"conversation": conversation, "text": text}}).encode()


async def listen(port, enqueue):
    async def accept(request):
        message = await request.json()
        await enqueue(message["conversation"], message["text"])
        return web.Response(status=201)

    application = web.Application()
    application.router.add_post("/api/v1/turns", accept)
    await (runner := web.AppRunner(application, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print("listening", flush=True)
