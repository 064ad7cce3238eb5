"""What the peers share: their settings, the call to a model, the reply, and the endpoint."""

import json
import os
import time
from functools import cache

from aiohttp import ClientSession, TCPConnector, web

DATABASE_URL, SINK, DELAY = os.environ["DATABASE_URL"], os.environ["SINK"], float(os.environ["DELAY"])
MODEL, HISTORY_TURNS = os.environ["MODEL"], 20
READ_HISTORY = f"SELECT asked, reply FROM history WHERE conversation = %s ORDER BY number DESC LIMIT {HISTORY_TURNS}"
ADD_TO_HISTORY = "INSERT INTO history (conversation, asked, reply) VALUES (%s, %s, %s)"


@cache
def note_first_turn():
    os.write(1, f"{time.time()}\n".encode())  # in one write, since several threads can be first


@cache
def session():
    return ClientSession(connector=TCPConnector(limit=0))


def prompt(history, text):
    """`history` has the newest exchange first."""
    said = [*(words for exchange in reversed(history) for words in exchange), text]
    messages = [{"role": "assistant" if at % 2 else "user", "content": words} for at, words in enumerate(said)]
    return json.dumps({"model": "m", "messages": messages, "stream": True}).encode()


def reply_in(stream):
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    return "".join(one["choices"][0]["delta"]["content"] for one in events)


async def ask(history, text):
    async with session().post(f"{MODEL}/chat/completions", data=prompt(history, text)) as response:
        return reply_in(await response.read())


async def send(conversation, text):
    async with session().post(SINK, data=event(conversation, text), raise_for_status=True):
        pass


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
