"""Half an hour of mixed load on both databases at once: nothing that the service holds may keep growing."""

import asyncio
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from raven_reliability.client import Client, Outcome, Question, Refused, deliver, work
from tests.benchmarks.rig import DATABASES, HEADERS, megabytes, rig
from tests.harness.service import TOKEN
from tests.harness.waiting import until

MINUTES = 30
MESSAGES_PER_SECOND = 8
CONVERSATIONS = 300
SAMPLES = 120
OTHERS = """
agents = ["remote"]
[agents.remote]
kind = "pull"
answer_within_seconds = 20
[agents.code]
kind = "python"
target = "tests.benchmarks.soak.moody"
[channels.pulled]
kind = "pull"
agent = "remote"
max_length = 2000
placeholder_after_seconds = 1
[channels.coded]
kind = "pull"
agent = "code"
"""


def moody(run):
    time.sleep(random.random())
    if random.random() < 0.1:
        raise RuntimeError
    return run.text


def measure(postgres, runs, minutes=MINUTES):
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda database: soak(postgres, database, minutes * 60), DATABASES)
    return {"soak": dict(zip(DATABASES, results, strict=True))}


def soak(postgres, database, seconds):
    with rig(postgres, database, delay_seconds=0.5, extra=OTHERS) as (service, _):
        config = service.home / "config.toml"
        config.write_text(config.read_text().replace('channels = ["shop"]', 'channels = ["shop", "pulled", "coded"]'))
        service.start()
        service.say("short", channel="coded")
        until(lambda: service.rows("SELECT id FROM turns_turn WHERE ended_at IS NOT NULL"), what="the agent's process")
        processes = {process.pid for process in service.processes()}
        samples = asyncio.run(load(service, seconds))
        assert processes == {process.pid for process in service.processes()}, "a process was restarted"
        ((turns,),) = service.rows("SELECT count(*) FROM turns_turn")
    # The first sixth is warm-up.
    early, late = samples[SAMPLES // 6 : SAMPLES // 3], samples[-SAMPLES // 6 :]
    return {"turns": turns} | {
        name: {
            "early": round(statistics.median(sample[name] for sample in early), 1),
            "late": round(statistics.median(sample[name] for sample in late), 1),
            "most": round(max(sample[name] for sample in samples), 1),
        }
        for name in samples[0]
    }


def sample(service):
    service.request("GET", "/metrics", headers=HEADERS)
    processes = service.processes()
    figures = {
        "megabytes": megabytes(service),
        "threads": sum(process.num_threads() for process in processes),
        "descriptors": sum(process.num_fds() for process in processes),
    }
    if not service.database_url:
        return figures | {"wal_megabytes": (service.home / "db.sqlite3-wal").stat().st_size / 1e6}
    ((connections, wal),) = service.rows(
        "SELECT count(*) - 1, (SELECT sum(size) FROM pg_ls_waldir()) FROM pg_stat_activity"
        " WHERE datname = current_database() AND backend_type = 'client backend'"
    )
    return figures | {"connections": connections, "wal_megabytes": float(wal) / 1e6}


async def load(service, seconds):
    """Returns the samples, once every delivery has settled."""
    dice, samples = random.Random(1), []

    async def answer(job):
        await asyncio.sleep(dice.expovariate(1))
        return Question("Sure?") if job.mode == "run" and dice.random() < 0.05 else job.text

    async def send(_):
        return dice.choices([None, Outcome("retry"), Outcome("unknown"), Outcome("rejected")], [94, 3, 2, 1])[0]

    async def write(client, number):
        text = dice.choices(["/status", "short", "long " * 1000], [3, 90, 7])[0]
        message = (dice.choice(["shop", "pulled", "coded"]), str(dice.randrange(CONVERSATIONS)), str(number), text)
        turn = await client.accept(*message)
        if dice.random() < 0.1:
            await client.accept(*message)
        if dice.random() < 0.03:
            with suppress(Refused):  # it has ended
                await client.call("POST", f"/turns/{turn['id']}/cancel", {"runs": 1})

    async with Client(service.url, TOKEN) as client, asyncio.TaskGroup() as group:
        programs = [work(client, "remote", answer), deliver(client, "pulled", send), deliver(client, "coded", send)]
        programs = [group.create_task(program) for program in programs]
        began, count = time.monotonic(), int(seconds * MESSAGES_PER_SECOND)
        for number in range(count):
            await asyncio.sleep(began + number / MESSAGES_PER_SECOND - time.monotonic())
            await write(client, number)
            if len(samples) < SAMPLES * (number + 1) // count:
                samples.append(await asyncio.to_thread(sample, service))
        unsettled = "SELECT count(*) FROM outbox_deliveryrecord WHERE settled_at IS NULL"
        await asyncio.to_thread(until, lambda: time.sleep(1) or service.rows(unsettled) == [(0,)], 180)
        for program in programs:
            program.cancel()
    return samples
