"""Each fault strikes as its block is entered, and is over once the block is left."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from random import Random

from raven_reliability.drill.channel import Channel
from raven_reliability.drill.nodes import LEASE_SECONDS, Node
from raven_reliability.drill.waiting import until


@dataclass(frozen=True)
class Target:
    node: Node
    channel: Channel
    seconds: float  # how long a fault lasts, unless it is over at once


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


FAULTS: dict[str, Callable[[Target], AbstractAsyncContextManager[None]]] = {
    "kill-serve": kill_serve,
    "kill-worker": partial(kill_child, "workers"),
    "kill-web": partial(kill_child, "web"),
    "stop-serve": stop_serve,
    "freeze-worker": freeze_worker,
    "channel-down": channel_down,
    "channel-hangs-up": channel_hangs_up,
}


def schedule(seed: int, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    """Endless rounds of every named fault, each with a length that outlasts a lease."""
    random = Random(f"faults {seed}")
    while True:
        for name in random.sample(names, len(names)):
            yield name, LEASE_SECONDS * random.uniform(1.25, 1.75)
