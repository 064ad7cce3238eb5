"""`python -m tests.benchmarks.model PORT`: a model that streams `words` over `seconds`, as its prompt says."""

import asyncio
import json
import sys
import time

from aiohttp import web


async def complete(request):
    """Its first word is the instant at which it was sent."""
    _, words, seconds, pause = (await request.json())["messages"][-1]["content"].split()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await asyncio.sleep(float(pause))
    began = time.time()
    for number in range(int(words)):
        await response.write(event({"delta": {"content": f"{time.time() if number == 0 else 'word'} "}}))
        await asyncio.sleep(began + (number + 1) * float(seconds) / int(words) - time.time())
    await response.write(event({"delta": {}, "finish_reason": "stop"}) + b"data: [DONE]\n\n")
    return response


def event(choice):
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


app = web.Application()
app.router.add_post("/v1/chat/completions", complete)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, print=lambda _: print("ready", flush=True))
