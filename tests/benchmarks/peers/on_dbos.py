"""A partitioned queue, and a workflow of two steps. Async workflows, or fewer threads, drained more slowly here."""

import asyncio
import sys
import threading
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

from dbos import DBOS, SetEnqueueOptions
from psycopg_pool import ConnectionPool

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
database = ConnectionPool(app.DATABASE_URL, min_size=16, kwargs={"autocommit": True}, open=bool(app.MODEL))


def post(url, body):
    if not (http := vars(_connections).get(url)):
        http = vars(_connections)[url] = HTTPConnection(urlsplit(url).netloc)
    http.request("POST", urlsplit(url).path, body)
    return http.getresponse().read()


@DBOS.step()
def answer(conversation, text):
    app.note_first_turn()
    time.sleep(app.DELAY)
    if not app.MODEL:
        return text
    with database.connection() as connection:
        history = connection.execute(app.READ_HISTORY, [conversation]).fetchall()
        reply = app.reply_in(post(f"{app.MODEL}/chat/completions", app.prompt(history, text)))
        connection.execute(app.ADD_TO_HISTORY, [conversation, text, reply])
    return reply


@DBOS.step()
def send(conversation, text):
    post(app.SINK, app.event(conversation, text))


@DBOS.workflow()
def turn(conversation, text):
    send(conversation, answer(conversation, text))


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
