"""How long Slack waits for the acknowledgement of an event, while many turns run."""

import asyncio
import json
import statistics
import time

import aiohttp

from tests.benchmarks.rig import DATABASES, median, rig
from tests.fakes.slack import BOT, FakeSlack, callback, signed
from tests.harness.waiting import until

RUNNING, MEASURED, CLIENTS = 1000, 500, 8


def measure(postgres, runs):
    return {"slack_ack_with_1000_running": {name: median(runs, acknowledge, postgres, name) for name in DATABASES}}


def acknowledge(postgres, database):
    with FakeSlack() as slack:
        channel = slack.config().replace("channels.shop", "channels.team")
        with rig(postgres, database, delay_seconds=600, concurrency=RUNNING, extra=channel) as (service, _):
            service.start()
            asyncio.run(mention(slack, service, RUNNING))
            until(lambda: service.rows("SELECT count(*) FROM turns_turn WHERE state = 'running'") == [(RUNNING,)])
            milliseconds = statistics.quantiles(asyncio.run(mention(slack, service, MEASURED)), n=100)
            return {"p50_ms": milliseconds[49], "p99_ms": milliseconds[98]}


async def mention(slack, service, count):
    """Each in a thread of its own. Returns how many milliseconds each took."""
    remaining, took = iter(range(count)), []

    async def client(http):
        for number in remaining:
            body = json.dumps(callback(slack.store(f"C{number % 100}", f"<@{BOT}> {number}"))).encode()
            began = time.monotonic()
            async with http.post(f"{service.url}/hooks/team", data=body, headers=signed(body)) as response:
                assert response.status == 200, await response.text()
                await response.read()
            took.append((time.monotonic() - began) * 1000)

    async with aiohttp.ClientSession() as http:
        await asyncio.gather(*(client(http) for _ in range(CLIENTS)))
    return took
