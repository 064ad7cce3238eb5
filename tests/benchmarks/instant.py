"""`python -m tests.benchmarks.instant PATH PORT SERVICE SINK`: a model, agent or adapter that takes no time."""

import asyncio
import json
import sys

import aiohttp
from aiohttp import web

from raven_reliability.client import Client, deliver, work
from tests.harness.service import TOKEN

AT_ONCE = 1000


async def complete(request):
    text = (await request.json())["messages"][-1]["content"]
    event = {"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}
    return web.Response(text=f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


async def answer(run):
    return run.text


async def answer_in_a_step(run):
    return await run.step("answer", lambda: answer(run))


async def main(path, port, service, sink):
    async def send(message):
        async with http.post(sink, json={"data": {"conversation": message.conversation, "text": message.text}}):
            pass

    await (runner := web.ServerRunner(web.Server(complete, access_log=None))).setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), backlog=4096).start()
    async with Client(service, TOKEN) as client, aiohttp.ClientSession() as http:
        print("ready", flush=True)
        if path == "pull worker":
            await work(client, "assistant", answer, concurrency=AT_ONCE)
        elif path == "pull channel":
            await deliver(client, "shop", send, concurrency=AT_ONCE)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
