"""Each fault strikes as its block is entered, and is over once the block is left."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from raven_reliability.drill.agent import AgentFiles
from raven_reliability.drill.channel import Channel
from raven_reliability.drill.evidence import EFFECTS, HURRIED, MARKED, SAFE, STEPS, UNRULY, Evidence, Message
from raven_reliability.drill.nodes import HURRIED_SECONDS, LEASE_SECONDS, Node
from raven_reliability.drill.postgres import Cluster
from raven_reliability.drill.proxy import AFTER, BEFORE, Proxy
from raven_reliability.drill.waiting import until

BLIP_SECONDS = 4  # time for more than three resends, if they were not spaced out
# Past the short deadline, and past the 5 s for which a worker waits for SQLite's lock before it takes it for an outage.
OUTAGE_SECONDS = HURRIED_SECONDS + 1.5


@dataclass(frozen=True)
class Database:
    cluster: Cluster
    proxy: Proxy


@dataclass(frozen=True)
class Target:
    node: Node  # one that holds a turn in mid-run
    channel: Channel
    seconds: float  # how long a fault lasts, unless it is over at once
    database: Database | None
    taken_over: Callable[[], Awaitable[None]]  # waits until that turn's conversation has moved on
    evidence: Evidence
    agent_files: AgentFiles
    held: dict[str, Message]  # by channel, the turns in mid-run. They are let go once the fault has struck
    posted_at: float  # monotonic, and before any of them was claimed


Fault = Callable[[Target], AbstractAsyncContextManager[None]]


@asynccontextmanager
async def kill_serve(target: Target) -> AsyncIterator[None]:
    target.node.kill()
    yield
    await target.node.start()


@asynccontextmanager
async def stop_serve(target: Target) -> AsyncIterator[None]:
    await target.node.terminate()
    yield
    await target.node.start()


@asynccontextmanager
async def reload(target: Target) -> AsyncIterator[None]:
    """It must cut nothing short, not even the runs that go on for longer than a stop would allow them."""
    running = [message for message in target.held.values() if not target.evidence.has_ending(message)]
    target.evidence.reloaded.extend(message.name for message in running)
    old = target.node.pids("web") | target.node.pids("workers")
    await target.node.reload()
    await asyncio.sleep(target.seconds)
    yield
    for message in running:
        await _await_ending(target, message)
    await until(lambda: not old & (target.node.pids("web") | target.node.pids("workers")), "the old processes to exit")


@asynccontextmanager
async def kill_child(role: str, target: Target) -> AsyncIterator[None]:
    killed = await target.node.signal(role, signal.SIGKILL)
    yield
    await until(lambda: target.node.pids(role) - killed, f"serve to replace the {role}")


@asynccontextmanager
async def freeze_worker(target: Target) -> AsyncIterator[None]:
    await target.node.signal("workers", signal.SIGSTOP)
    yield
    await asyncio.sleep(target.seconds)
    await target.node.signal("workers", signal.SIGCONT)


@asynccontextmanager
async def channel_down(target: Target) -> AsyncIterator[None]:
    await target.channel.down()
    yield
    await asyncio.sleep(target.seconds)
    await target.channel.up()


@asynccontextmanager
async def channel_hangs_up(target: Target) -> AsyncIterator[None]:
    channel, before = target.channel, target.channel.hang_ups
    channel.hangs_up = True
    yield
    await asyncio.sleep(target.seconds)
    await until(lambda: channel.hang_ups > before, "a send to hang up on")
    channel.hangs_up = False


@asynccontextmanager
async def channel_5xx(target: Target) -> AsyncIterator[None]:
    channel, marked, before = target.channel, target.held[MARKED], target.channel.failed_replies
    channel.fails = True
    yield
    await until(lambda: channel.failed_replies > before or target.evidence.has_ending(marked), "a reply to fail")
    await asyncio.sleep(BLIP_SECONDS)
    channel.fails = False


@asynccontextmanager
async def database_away(target: Target) -> AsyncIterator[None]:
    hurried = target.held[HURRIED]
    async with _without_database(target):
        back_at = time.monotonic() + OUTAGE_SECONDS
        yield
        # On a loaded machine the deadline may really pass first. The second is for the answer to reach the worker.
        await asyncio.sleep(target.posted_at + HURRIED_SECONDS - 1 - time.monotonic())
        if (
            time.monotonic() < target.posted_at + HURRIED_SECONDS - 0.5
            and target.agent_files.finished(hurried.name).exists()
        ):
            target.evidence.in_time.append(hurried.name)
        await asyncio.sleep(back_at - time.monotonic())
    await _await_ending(target, hurried)


@asynccontextmanager
async def _without_database(target: Target) -> AsyncIterator[None]:
    if target.database:
        target.database.cluster.end(signal.SIGINT)
        yield
        await target.database.cluster.up()
    else:
        async with target.node.sqlite_locked():
            yield


@asynccontextmanager
async def unruly_agent(target: Target) -> AsyncIterator[None]:
    sound, unruly = target.held[EFFECTS], target.held[UNRULY]
    if not target.evidence.has_ending(sound):
        target.evidence.bystanders.append(sound.name)
    target.agent_files.hold(unruly.name).unlink()
    await _await_ending(target, unruly)
    yield
    await _await_ending(target, sound)


async def _await_ending(target: Target, message: Message) -> None:
    """Wait before the next fault strikes, so that only this fault can have caused the ending."""
    await until(lambda: target.evidence.has_ending(message), f"the ending of {message.name}")


@asynccontextmanager
async def kill_node(target: Target) -> AsyncIterator[None]:
    async with kill_serve(target):
        yield
        await target.taken_over()


@asynccontextmanager
async def freeze_node(target: Target) -> AsyncIterator[None]:
    target.node.freeze(True)
    yield
    await asyncio.sleep(target.seconds)
    await target.taken_over()
    target.node.freeze(False)


@asynccontextmanager
async def end_database(number: int, target: Target) -> AsyncIterator[None]:
    assert target.database
    cluster = target.database.cluster
    before = cluster.recoveries()
    cluster.end(number)
    yield
    await asyncio.sleep(target.seconds)
    await cluster.up()
    if number == signal.SIGKILL:
        await until(lambda: cluster.recoveries() > before, "PostgreSQL to log its crash recovery")
        target.evidence.witnessed["crash_recoveries"] += 1


@asynccontextmanager
async def cut_commits(side: str, target: Target) -> AsyncIterator[None]:
    assert target.database
    before = target.evidence.witnessed[side]
    target.database.proxy.cut(side)
    yield
    await asyncio.sleep(target.seconds)
    await until(lambda: target.evidence.witnessed[side] > before, "a commit to cut")
    target.database.proxy.cut(None)


def briefly(fault: Fault) -> Fault:
    """For a fault that need not outlast a lease, so that a drill fits more of them."""
    return lambda target: fault(replace(target, seconds=target.seconds / 6))


FAULTS: dict[str, Fault] = {
    "kill-serve": kill_serve,
    "kill-worker": partial(kill_child, "workers"),
    "kill-web": partial(kill_child, "web"),
    "stop-serve": stop_serve,
    "reload": reload,
    "freeze-worker": freeze_worker,
    "channel-down": channel_down,
    "channel-hangs-up": channel_hangs_up,
    "channel-5xx": channel_5xx,
    "database-away": database_away,
    "unruly-agent": unruly_agent,
}
FAULTS_ACROSS_NODES: dict[str, Fault] = {
    "kill-node": kill_node,
    "freeze-node": freeze_node,
    "reload": reload,
    "restart-database": briefly(partial(end_database, signal.SIGINT)),
    "kill-database": partial(end_database, signal.SIGKILL),
    "cut-before-commit": briefly(partial(cut_commits, BEFORE)),
    "cut-after-commit": briefly(partial(cut_commits, AFTER)),
    "channel-down": briefly(channel_down),
    "channel-hangs-up": briefly(channel_hangs_up),
    "channel-5xx": channel_5xx,
    "database-away": database_away,
}


def channels_for(fault: str) -> tuple[str, ...]:
    """The channels that have a turn in mid-run when it strikes."""
    special = {"channel-5xx": MARKED, "database-away": HURRIED, "unruly-agent": UNRULY}
    return special.get(fault, SAFE), EFFECTS, STEPS


def faults_for(nodes: int) -> dict[str, Fault]:
    return FAULTS if nodes == 1 else FAULTS_ACROSS_NODES


def schedule(seed: int, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    """Endless rounds of every named fault, each with a length that outlasts a lease."""
    random = Random(f"faults {seed}")
    while True:
        for name in random.sample(names, len(names)):
            yield name, LEASE_SECONDS * random.uniform(1.25, 1.75)
