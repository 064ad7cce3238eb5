"""People who write in bursts, correct themselves and answer questions, on the channels that merge, steer and stream."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from random import Random

from raven_reliability.drill.agent import AgentFiles
from raven_reliability.drill.evidence import TALKS, Call, Evidence, Message, choice_for
from raven_reliability.drill.traffic import Traffic
from raven_reliability.drill.waiting import until

SHARE_OF_TURNS = 5  # one further message for every five
CHATS = 4
ASKING = 0.3
PAUSES = (0, 0, 0.1, 0.5, 1)  # merged at the claim, taken in mid-run, or just as the run ends
RUN_SECONDS = (0, 0.5, 1.5)


class Talkers:
    def __init__(self, traffic: Traffic, evidence: Evidence, agent_files: AgentFiles) -> None:
        self._traffic, self._evidence, self._agent_files = traffic, evidence, agent_files
        self._left_open: set[str] = set()  # the messages whose questions wait for a fault to pass

    async def flow(self, seed: int, turns: int, seconds: float) -> None:
        async with asyncio.TaskGroup() as group:
            for chat in range(CHATS):
                numbers = range(chat, turns // SHARE_OF_TURNS, CHATS)
                messages = [Message(f"t{number}", TALKS[chat % 2], f"chat{chat // 2}") for number in numbers]
                group.create_task(self._talk(Random(f"talk {seed} {chat}"), messages, seconds))

    async def keep_answering(self) -> None:
        """Each choice is posted twice, as a platform may redeliver it."""
        calls, looked_at = self._evidence.calls, 0
        questions: dict[str, Message] = {}
        while True:
            new, looked_at = calls[looked_at:], len(calls)
            questions |= {one.name: Message(one.name, one.channel, one.conversation) for one in new if one.choices}
            for name in questions.keys() - self._left_open:
                choice = choice_for(questions.pop(name))
                await self._traffic.post(choice)
                await self._traffic.post(choice)
            await asyncio.sleep(0.1)

    async def set_scene(self, number: int) -> list[Message]:
        """Two runs that have taken a correction and show half an answer, and a question with a burst behind it."""
        held = [Message(f"{channel}-held{number}", channel, f"fault{number}") for channel in TALKS]
        async with asyncio.TaskGroup() as group:
            for message in held:
                group.create_task(self._steer(message))
            group.create_task(self._ask(Message(f"asks{number}", TALKS[number % 2], f"question{number}")))
        return held

    def let_answer(self) -> None:
        self._left_open.clear()

    async def _talk(self, random: Random, messages: list[Message], seconds: float) -> None:
        loop, bursts = asyncio.get_running_loop(), [messages[at : at + 3] for at in range(0, len(messages), 3)]
        instants = sorted(loop.time() + random.uniform(0, seconds) for _ in bursts)
        for burst, instant in zip(bursts, instants, strict=True):
            await asyncio.sleep(instant - loop.time())
            for message in burst:
                await self._traffic.post(message, random.choice(RUN_SECONDS), asks=random.random() < ASKING)
                await asyncio.sleep(random.choice(PAUSES))
            await self._traffic.post(random.choice(burst))

    async def _steer(self, held: Message) -> None:
        correction = replace(held, name=held.name.replace("held", "correction"))
        self._agent_files.hold(held.name).touch()
        await self._traffic.post(held)
        await self._await_call(held, lambda call: call.draft, "a draft")
        await self._traffic.post(correction)
        await until(
            lambda: correction.name in self._agent_files.ledger() or self._evidence.has_ending(held),
            f"{correction.name} to reach the running agent",
        )

    async def _ask(self, asking: Message) -> None:
        self._left_open.add(asking.name)
        await self._traffic.post(asking, asks=True)
        await self._await_call(asking, lambda call: bool(call.choices), "a question with choices")
        if not self._evidence.has_ending(asking):
            burst = [replace(asking, name=f"{asking.name}-{word}") for word in ("then", "also")]
            for message in burst:
                await self._traffic.post(message)
            self._evidence.bursts.append([message.name for message in burst])

    async def _await_call(self, message: Message, fits: Callable[[Call], bool], what: str) -> None:
        # On a loaded machine a run can lapse by itself.
        await until(
            lambda: (
                any(call.name == message.name and fits(call) for call in self._evidence.calls)
                or self._evidence.has_ending(message)
            ),
            f"{what} for {message.name}",
        )
