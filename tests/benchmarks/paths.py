"""The drain through each kind of agent and channel that programs use, and the time from posting to the last answer."""

import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from raven_reliability.client import Client
from tests.benchmarks.drain import CONVERSATIONS, claimed_at, drain_peer, first_due
from tests.benchmarks.peers import PEERS, QUEUES, accept_path, peer_rig
from tests.benchmarks.rig import DATABASES, median, message, post_all, preload, processor_seconds, rig
from tests.harness.service import ROOT, TOKEN
from tests.harness.waiting import free_port

TURNS, CLIENTS = 4000, 32
PEER_TURNS = 2000
PATHS = ("echo", "openai", "python", "python with a step", "pull worker", "pull channel")
AGENTS = {
    "openai": 'kind = "openai"\nurl = "http://127.0.0.1:{port}/v1"\nmodel = "m"',
    "python": 'kind = "python"\ntarget = "tests.benchmarks.instant.answer"',
    "python with a step": 'kind = "python"\ntarget = "tests.benchmarks.instant.answer_in_a_step"\nsteps = true',
    "pull worker": 'kind = "pull"',
}


def measure(postgres, runs):
    def each_once():
        """In turn, so that a drift in the machine's speed falls on all alike."""
        sides = [(path, engine) for path in PATHS for engine in (*DATABASES, *(PEERS if path in PATHS[:2] else ()))]
        return {
            (engine, path, name): figure
            for path, engine in sides
            for name, figure in (run_peer if engine in PEERS else run)(postgres, engine, path)
        }

    figures = {}
    for (engine, path, name), figure in median(runs, each_once).items():
        figures.setdefault(engine, {}).setdefault(path, {})[name] = figure
    return {"paths": figures}


def run(postgres, database, path):
    port = free_port()
    extra = 'agents = ["assistant"]' if path == "pull worker" else ""
    with ExitStack() as stack:
        options = {"agent": AGENTS.get(path, "").format(port=port), "pulled": path == "pull channel", "extra": extra}
        service, sink = stack.enter_context(rig(postgres, database, **options))
        preload(service, TURNS, CONVERSATIONS)
        first = first_due(service)
        service.command("pause", "shop")
        service.start()
        stack.enter_context(beside(path, port, service.url, sink.url))
        used = processor_seconds(service)
        service.command("resume", "shop")
        yield "drain_per_second", TURNS / (sink.wait_for(TURNS) - claimed_at(service, first))
        yield "service_cpu_ms", (processor_seconds(service) - used) * 1000 / TURNS
        sink.check(TURNS, CONVERSATIONS)
        yield "posted_per_second", posted_rate(post_singly, service.url + accept_path(database), sink, TURNS)
        yield "posted_by_client_per_second", posted_rate(post_by_client, service.url, sink, TURNS)


def run_peer(postgres, name, path):
    port = free_port()
    model = f"http://127.0.0.1:{port}/v1" if path == "openai" else ""
    with beside(path, port, "http://127.0.0.1", ""):
        if name in QUEUES:
            yield "drain_per_second", drain_peer(postgres, name, PEER_TURNS, model)
            return
        with peer_rig(postgres, name, model=model) as (peer, sink):
            url = peer.start().url + accept_path(name)
            posted_rate(post_singly, url, sink, TURNS)  # as our drain does, it warms up and fills the history
            yield "posted_per_second", posted_rate(post_singly, url, sink, TURNS)


def posted_rate(post, url, sink, count):
    sink.arrivals.clear()
    bodies = [message(number, CONVERSATIONS) | {"message_id": f"{post.__name__}{number}"} for number in range(count)]
    began = time.time()
    post(url, bodies)
    ended = sink.wait_for(count)
    sink.check(count, CONVERSATIONS)
    return count / (ended - began)


def post_singly(url, bodies):
    post_all(url, bodies, CLIENTS)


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
