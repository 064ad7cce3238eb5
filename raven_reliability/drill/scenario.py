"""The drill from start to end: traffic under faults, then calm until everything has settled."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from raven_reliability.client import Client, Refused, deliver
from raven_reliability.drill.agent import AgentFiles
from raven_reliability.drill.channel import Channel
from raven_reliability.drill.evidence import EFFECTS, MARKED, SAFE, TALKS, Evidence, Message, is_settled
from raven_reliability.drill.faults import Database, Target, channels_for, faults_for, schedule
from raven_reliability.drill.nodes import Node
from raven_reliability.drill.postgres import Cluster
from raven_reliability.drill.proxy import Proxy
from raven_reliability.drill.talking import Talkers
from raven_reliability.drill.traffic import Traffic
from raven_reliability.drill.waiting import CannotContinue, until

# Above the longest back-off of a re-run (16 s) and the time in which `serve` replaces a stalled process (20 s).
STANDSTILL_SECONDS = 30
WORD = re.compile(r"[\w-]+", re.ASCII)


@dataclass(frozen=True)
class Plan:
    seed: int
    seconds: float
    turns: int
    faults: Sequence[str]
    least_faults: int
    nodes: int


class Scenario:
    def __init__(self, plan: Plan, folder: Path, evidence: Evidence, announce: Callable[[str], None]) -> None:
        self._plan, self._folder, self._evidence, self._announce = plan, folder, evidence, announce
        self._agent_files, self._token = AgentFiles(folder), secrets.token_hex(24)

    async def run(self) -> None:
        """Fill in the evidence. However it ends, no process is left."""
        try:
            async with AsyncExitStack() as stack:
                await self._set_up(stack)
                async with asyncio.TaskGroup() as group:
                    answering = group.create_task(self._talkers.keep_answering())
                    settled = asyncio.Event()
                    group.create_task(self._traffic.keep_downloading(settled))
                    await self._disturb()
                    self._talkers.let_answer()
                    await self._settle()
                    answering.cancel()
                    settled.set()
        except* (CannotContinue, Refused, OSError) as errors:
            self._give_up(errors)
        self._evidence.ledger = self._agent_files.ledger()
        self._evidence.logged = self._private_words_in_logs()

    def _private_words_in_logs(self) -> list[str]:
        """A message's name is in its text, its id, its context, its reply and the name of its file."""
        messages = {ack.message for ack in self._evidence.acks}
        private = {self._token, *(one.name for one in messages), *(one.conversation for one in messages)}
        found: set[str] = set()
        for path in self._folder.glob("*/serve.log"):
            with path.open(errors="replace") as log:
                while lines := log.readlines(1 << 20):
                    found |= private.intersection(WORD.findall("".join(lines)))
        return sorted(found)

    async def _disturb(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                plan = self._plan
                flowing = group.create_task(self._traffic.flow(plan.seed, plan.turns, plan.seconds))
                group.create_task(self._talkers.flow(plan.seed, plan.turns, plan.seconds))
                group.create_task(self._inject(flowing))
        except* (CannotContinue, Refused) as errors:
            self._give_up(errors)

    async def _set_up(self, stack: AsyncExitStack) -> None:
        self._announce("starting")
        token = self._token
        self._channel = Channel(self._evidence.calls)
        stack.push_async_callback(self._channel.down)
        await self._channel.up()
        self._database, url, names = None, None, ["node"]
        if self._plan.nodes > 1:
            cluster = stack.enter_context(Cluster(secrets.token_hex(24), self._folder / "postgresql.log"))
            await cluster.up()
            proxy = await stack.enter_async_context(Proxy(cluster.port, self._plan.nodes, self._evidence.witnessed))
            self._database = Database(cluster, proxy)
            url = f"{cluster.url_at(proxy.port)}?sslmode=disable&gssencmode=disable"  # the proxy reads the wire
            names = [f"node{number + 1}" for number in range(self._plan.nodes)]
        channels = sorted({SAFE, *TALKS}.union(*map(channels_for, self._plan.faults)))
        self._nodes = [Node(self._folder, name, channels, self._channel.url, token, url) for name in names]
        async with asyncio.TaskGroup() as group:
            for node in self._nodes:
                stack.callback(node.kill)
                group.create_task(node.start())
        clients = {node: await stack.enter_async_context(Client(node.url, token)) for node in self._nodes}
        self._traffic = Traffic(clients, self._evidence)
        self._talkers = Talkers(self._traffic, self._evidence, self._agent_files)
        if MARKED in channels:
            adapters = asyncio.gather(*(deliver(client, MARKED, self._channel.send) for client in clients.values()))
            stack.push_async_callback(_stop, adapters)

    async def _inject(self, flowing: asyncio.Task[None]) -> None:
        plan, evidence, agent_files = self._plan, self._evidence, self._agent_files
        ends_at, random = time.monotonic() + plan.seconds, Random(f"victims {plan.seed}")
        for number, (name, seconds) in enumerate(schedule(plan.seed, plan.faults)):
            if number >= max(len(plan.faults), plan.least_faults) and time.monotonic() >= ends_at and flowing.done():
                return
            steered = await self._talkers.set_scene(number)
            posted_at = time.monotonic()
            held = await self._hold_turns(number, channels_for(name))
            victim = random.choice(held)
            node = max(self._nodes, key=lambda node: agent_files.has_held(victim.name, node.name))
            taken_over = partial(self._await_takeover, _behind(victim))
            by_channel = {message.channel: message for message in held}
            target = Target(
                node, self._channel, seconds, self._database, taken_over, evidence, agent_files, by_channel, posted_at
            )
            self._announce(name)
            evidence.faults.append(name)
            async with faults_for(plan.nodes)[name](target):
                for message in held + steered:
                    agent_files.hold(message.name).unlink(missing_ok=True)
            self._talkers.let_answer()
            for message in held + steered:  # the platform redelivers across the fault
                await self._traffic.post(message)

    async def _hold_turns(self, number: int, channels: Sequence[str]) -> list[Message]:
        """Set the scene for a fault: each turn is in mid-run, with a placeholder showing and a message behind it."""
        held = [
            Message(f"{channel}-held{number}", channel, f"fault{number}", has_file=channel in (SAFE, EFFECTS))
            for channel in channels
        ]
        for message in held:
            self._agent_files.hold(message.name).touch()
            await self._traffic.post(message)
            await self._traffic.post(_behind(message))

        def under_way(message: Message) -> bool:
            # On a loaded machine a run can lapse by itself, and then gets a notice and perhaps no placeholder.
            types = {call.type for call in self._evidence.calls_about(message)}
            return "notice" in types or (bool(types) and self._agent_files.has_begun(message.name))

        await until(lambda: all(map(under_way, held)), "the agents to start and their placeholders to show")
        return held

    async def _await_takeover(self, waiting: Message) -> None:
        await until(lambda: self._evidence.has_ending(waiting), f"another node to take over and answer {waiting.name}")
        self._evidence.witnessed["takeovers"] += 1

    async def _settle(self) -> None:
        self._announce("settling")
        evidence, moved_at = self._evidence, time.monotonic()
        waiting = None
        while waiting != 0 and time.monotonic() - moved_at < STANDSTILL_SECONDS:
            await self._traffic.read_statuses()
            before, waiting = waiting, sum(not is_settled(status) for status in evidence.statuses.values())
            if before is None or waiting < before:
                moved_at = time.monotonic()
            await asyncio.sleep(0.5)  # also after the last look, for a call that should not come

    def _give_up(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        why = f"The service refused a call: {error}." if isinstance(error, Refused) else str(error)
        self._evidence.trouble = self._evidence.trouble or why


async def _stop(work: asyncio.Future[Any]) -> None:
    work.cancel()
    await asyncio.gather(work, return_exceptions=True)


def _behind(held: Message) -> Message:
    return replace(held, name=held.name.replace("held", "next"))
