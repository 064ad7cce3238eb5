"""A partitioned queue, and a workflow of two steps. Async workflows, or fewer threads, drained more slowly here."""

import asyncio
import sys
import threading
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

from dbos import DBOS, SetEnqueueOptions

from tests.benchmarks.peers import app

POLL_SECONDS = 0.01  # its default of 1 s would set the pace of every conversation

DBOS(
    config={
        "name": "turns",
        "system_database_url": app.DATABASE_URL,
        "application_version": "1",
        "sys_db_pool_size": 32,
        "log_level": "ERROR",
    }
)
_connections = threading.local()


@DBOS.step()
def answer(text):
    app.note_first_turn()
    time.sleep(app.DELAY)
    return text


@DBOS.step()
def send(conversation, text):
    if not hasattr(_connections, "sink"):
        _connections.sink = HTTPConnection(urlsplit(app.SINK).netloc)
    _connections.sink.request("POST", "/", app.event(conversation, text))
    _connections.sink.getresponse().read()


@DBOS.workflow()
def turn(conversation, text):
    send(conversation, answer(text))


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
            await asyncio.to_thread((await queue).enqueue, turn, conversation, text)

    queue = asyncio.get_running_loop().create_future()
    await app.listen(port, enqueue)
    queue.set_result(await asyncio.to_thread(launch))
    await asyncio.Event().wait()


if __name__ == "__main__":
    numbers = map(int, sys.argv[2:])
    preload(*numbers) if sys.argv[1] == "preload" else asyncio.run(work(*numbers))
