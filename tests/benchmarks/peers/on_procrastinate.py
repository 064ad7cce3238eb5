"""Two jobs for a turn, each under a lock for its conversation."""

import asyncio
import logging
import os
import sys

from procrastinate import App, PsycopgConnector

from tests.benchmarks.peers import app

# A slow agent needs a slot for each turn.
CONCURRENCY = 1000 if app.DELAY else int(os.environ.get("CONC", 50))
POLL_SECONDS = float(os.environ.get("POLL", 0.05))

logging.getLogger("procrastinate").setLevel(logging.ERROR)
jobs = App(connector=PsycopgConnector(conninfo=app.DATABASE_URL, min_size=4, max_size=16))


@jobs.task(name="answer")
async def answer(conversation, text):
    reply = await app.answer(text)
    await send.configure(lock=f"send {conversation}").defer_async(conversation=conversation, text=reply)


@jobs.task(name="send")
async def send(conversation, text):
    await app.send(conversation, text)


async def enqueue(conversation, text):
    await answer.configure(lock=f"answer {conversation}").defer_async(conversation=conversation, text=text)


async def main(mode, *numbers):
    async with jobs.open_async():
        if not await jobs.check_connection_async():
            await jobs.schema_manager.apply_schema_async()
        if mode == "preload":
            count, conversations = numbers
            for number in range(count):
                await enqueue(str(number % conversations), str(number))
        else:
            await app.listen(*numbers, enqueue)
            await jobs.run_worker_async(concurrency=CONCURRENCY, fetch_job_polling_interval=POLL_SECONDS)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
