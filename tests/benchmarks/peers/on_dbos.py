"""A partitioned queue, and a workflow of two steps."""

import asyncio
import os
import sys

from dbos import DBOS, SetEnqueueOptions

from tests.benchmarks.peers import app

POLL_SECONDS = float(os.environ.get("POLL", 0.01))

DBOS(
    config={
        "name": "turns",
        "system_database_url": app.DATABASE_URL,
        "application_version": "1",
        "sys_db_pool_size": 32,
        "log_level": "ERROR",
    }
)
answer, send = DBOS.step()(app.answer), DBOS.step()(app.send)


@DBOS.workflow()
async def turn(conversation, text):
    await send(conversation, await answer(text))


def launch():
    DBOS.launch()
    return DBOS.register_queue("turns", partition_concurrency=1, polling_interval_sec=POLL_SECONDS)


def preload(count, conversations):
    DBOS.listen_queues([])
    queue = launch()
    for number in range(count):
        with SetEnqueueOptions(queue_partition_key=str(number % conversations)):
            queue.enqueue(turn, str(number % conversations), str(number))
    DBOS.destroy()


async def work(port):
    async def enqueue(conversation, text):
        with SetEnqueueOptions(queue_partition_key=conversation):
            await (await queue).enqueue_async(turn, conversation, text)

    queue = asyncio.get_running_loop().create_future()
    await app.listen(port, enqueue)
    queue.set_result(await asyncio.to_thread(launch))
    await asyncio.Event().wait()


if __name__ == "__main__":
    numbers = map(int, sys.argv[2:])
    preload(*numbers) if sys.argv[1] == "preload" else asyncio.run(work(*numbers))
