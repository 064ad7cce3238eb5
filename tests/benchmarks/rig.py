"""The service under measurement, with its default settings, and the load that is put on it."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import aiohttp

from tests.benchmarks.sink import Sink
from tests.fakes.webhook import SECRET
from tests.harness.postgres import scratch_database
from tests.harness.service import TOKEN, Service

DATABASES = ("postgresql", "sqlite")
HEADERS = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def rig(postgres, database, *, delay_seconds=0, concurrency=1000, agent="", channel="", pulled=False, extra=""):
    """Yield a service that is not yet started, and the sink of its webhook."""
    with ExitStack() as stack:
        sink = stack.enter_context(Sink())
        url = stack.enter_context(scratch_database(postgres.url)) if database == "postgresql" else None
        agent = agent or f'kind = "echo"\ndelay_seconds = {delay_seconds}'
        webhook = f'kind = "webhook"\nurl = "{sink.url}"\nsecret = "{SECRET}"'
        config = f"""
            [agents.assistant]
            {agent}
            concurrency = {concurrency}
            [channels.shop]
            {'kind = "pull"' if pulled else webhook}
            agent = "assistant"
            {channel}
            [clients.test]
            token = "{TOKEN}"
            channels = ["shop"]
            {extra}
        """
        home = stack.enter_context(tempfile.TemporaryDirectory())
        service = Service(home, config, url, lease_seconds=15, send_timeout_seconds=15)
        stack.callback(service.kill)
        yield service, sink


def preload(service, count, conversations, round_number=0, channel="shop"):
    """Accept messages into a service that is not running."""
    command = [
        sys.executable,
        "-m",
        "tests.benchmarks.preload",
        *map(str, (count, conversations, round_number, channel)),
    ]
    subprocess.run(command, env=service.env, check=True)


def message(number, conversations):
    return {
        "channel": "shop",
        "conversation": str(number % conversations),
        "message_id": str(number),
        "text": str(number),
    }


def post_all(url, bodies, clients=16):
    """POST every body, `clients` at a time. `url` may name a body's keys in braces."""

    async def client(http):
        for body in remaining:
            # Two requests that are under way together have no order.
            async with in_order[body["conversation"]], http.post(url.format_map(body), json=body) as response:
                assert response.status in (201, 202), await response.text()
                await response.read()

    async def run():
        async with aiohttp.ClientSession(headers=HEADERS) as http:
            await asyncio.gather(*(client(http) for _ in range(clients)))

    remaining, in_order = iter(bodies), defaultdict(asyncio.Lock)
    asyncio.run(run())


def megabytes(service):
    """The proportional set size of every process of the service."""
    return sum(process.memory_full_info().pss for process in service.processes()) / 1e6


def processor_seconds(service):
    return sum(sum(process.cpu_times()[:2]) for process in service.processes())


def median(runs, measure, *arguments, **options):
    """The median of a figure, or of each in a dictionary of them."""
    results = [measure(*arguments, **options) for _ in range(runs)]
    if isinstance(results[0], dict):
        return {key: round(statistics.median(result[key] for result in results), 2) for key in results[0]}
    return round(statistics.median(results), 2)
