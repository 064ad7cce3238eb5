"""A virtual object for each conversation, with two durable steps for a turn. Its history is the object's state."""

import asyncio
import sys

import restate
from granian.server.embed import Server

from tests.benchmarks.peers import app

chat = restate.VirtualObject("Chat")


async def answer(history, text):
    await asyncio.sleep(app.DELAY)
    return await app.ask(history, text) if app.MODEL else text


@chat.handler()
async def turn(context: restate.ObjectContext, message: dict):
    history = await context.get("history") or [] if app.MODEL else []
    reply = await context.run_typed("answer", answer, history=history, text=message["text"])
    if app.MODEL:
        context.set("history", [[message["text"], reply], *history][: app.HISTORY_TURNS])
    await context.run_typed("send", app.send, conversation=context.key(), text=reply)


@chat.handler()
async def ping(context: restate.ObjectContext, nothing: None):
    pass


async def main(port):
    print("listening", flush=True)
    await Server(restate.app([chat]), port=port, interface="asginl", http="2", log_enabled=False).serve()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[2])))
