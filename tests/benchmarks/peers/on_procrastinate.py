"""Two jobs for a turn, each under a lock for its conversation."""

import asyncio
import logging
import sys

from procrastinate import App, PsycopgConnector

from tests.benchmarks.peers import app

# A slow agent needs a slot for each turn. With an instant one, anything from 4 to 30 drained alike.
CONCURRENCY = 1000 if app.DELAY else 8
POOL = 16 if app.DELAY else CONCURRENCY + 1  # as its docs size it, for long and for short jobs
POLL_SECONDS = 0.05  # how soon it notices that a lock has come free

logging.getLogger("procrastinate").setLevel(logging.ERROR)
jobs = App(connector=PsycopgConnector(conninfo=app.DATABASE_URL, min_size=POOL, max_size=POOL))


@jobs.task(name="answer")
async def answer(conversation, text):
    app.note_first_turn()
    await asyncio.sleep(app.DELAY)
    if app.MODEL:
        async with jobs.connector.pool.connection() as database:
            history = await (await database.execute(app.READ_HISTORY, [conversation])).fetchall()
            asked, text = text, await app.ask(history, text)
            await database.execute(app.ADD_TO_HISTORY, [conversation, asked, text])
    await send.configure(lock=f"send {conversation}").defer_async(conversation=conversation, text=text)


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
            await jobs.run_worker_async(
                concurrency=CONCURRENCY, fetch_job_polling_interval=POLL_SECONDS, delete_jobs="successful"
            )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
