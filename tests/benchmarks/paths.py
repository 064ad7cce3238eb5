"""The drain through each kind of agent and channel that programs use, and the time from posting to the last answer."""

import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from raven_reliability.client import Client
from tests.benchmarks.drain import CONVERSATIONS, claimed_at, first_due
from tests.benchmarks.rig import DATABASES, median, message, post_all, preload, processor_seconds, rig
from tests.harness.service import ROOT, TOKEN
from tests.harness.waiting import free_port

TURNS, CLIENTS = 4000, 32
PATHS = ("echo", "openai", "pull worker", "pull channel")


def measure(postgres, runs):
    def each_once():
        """In turn, so that a drift in the machine's speed falls on all alike."""
        return {(db, path, name): one for db in DATABASES for path in PATHS for name, one in run(postgres, db, path)}

    figures = {database: {path: {} for path in PATHS} for database in DATABASES}
    for (database, path, name), figure in median(runs, each_once).items():
        figures[database][path][name] = figure
    return {"paths": figures}


def run(postgres, database, path):
    port = free_port()
    agents = {
        "openai": f'kind = "openai"\nurl = "http://127.0.0.1:{port}/v1"\nmodel = "m"',
        "pull worker": 'kind = "pull"',
    }
    extra = 'agents = ["assistant"]' if path == "pull worker" else ""
    with ExitStack() as stack:
        options = {"agent": agents.get(path, ""), "pulled": path == "pull channel", "extra": extra}
        service, sink = stack.enter_context(rig(postgres, database, **options))
        preload(service, TURNS, CONVERSATIONS)
        first = first_due(service)
        service.command("pause", "shop")
        service.start()
        if path != "echo":
            stack.enter_context(beside(path, port, service.url, sink.url))
        service.command("resume", "shop")
        used = processor_seconds(service)
        yield "drain_per_second", TURNS / (sink.wait_for(TURNS) - claimed_at(service, first))
        yield "service_cpu_ms", (processor_seconds(service) - used) * 1000 / TURNS
        sink.check(TURNS, CONVERSATIONS)
        for name, post in {"posted_per_second": post_singly, "posted_by_client_per_second": post_by_client}.items():
            sink.arrivals.clear()
            began = time.time()
            post(
                service.url,
                [message(number, CONVERSATIONS) | {"message_id": f"{name}{number}"} for number in range(TURNS)],
            )
            yield name, TURNS / (sink.wait_for(TURNS) - began)
            sink.check(TURNS, CONVERSATIONS)


def post_singly(url, bodies):
    post_all(f"{url}/api/v1/turns", bodies, CLIENTS)


def post_by_client(url, bodies):
    async def converse(client, number):
        for body in bodies[number::CONVERSATIONS]:
            await client.accept(**body)

    async def post():
        async with Client(url, TOKEN) as client:
            await asyncio.gather(*(converse(client, number) for number in range(CONVERSATIONS)))

    asyncio.run(post())


@contextmanager
def beside(*arguments):
    command = [sys.executable, "-m", "tests.benchmarks.instant", *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()
