"""What both peers share: the agent, the send, and the endpoint."""

import asyncio
import os
import time
from functools import cache

import aiohttp
from aiohttp import web

DATABASE_URL, SINK, DELAY = os.environ["DATABASE_URL"], os.environ["SINK"], float(os.environ["DELAY"])


@cache
def _note_first_turn():
    print(time.time(), flush=True)


@cache
def _session(loop):
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def answer(text):
    _note_first_turn()
    await asyncio.sleep(DELAY)
    return text


async def send(conversation, text):
    body = {"data": {"conversation": conversation, "text": text}}
    async with _session(asyncio.get_running_loop()).post(SINK, json=body, raise_for_status=True):
        pass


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
