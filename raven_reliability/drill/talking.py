"""People who write in bursts, correct themselves and answer questions, on the channels that merge, steer and stream."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from random import Random

from raven_reliability.drill.agent import AgentFiles
from raven_reliability.drill.evidence import TALKS, Call, Evidence, Message, choice_for
from raven_reliability.drill.lanes import in_lanes
from raven_reliability.drill.traffic import Traffic
from raven_reliability.drill.waiting import until

SHARE_OF_TURNS, MOST_MESSAGES = 5, 1500  # one further message for every five
LEAST_CHATS, MESSAGES_PER_CHAT, CHATS_AT_ONCE = 4, 15, 30
ASKING = 0.3
PAUSES = (0, 0, 0.1, 0.5, 1)  # merged at the claim, taken in mid-run, or just as the run ends
RUN_SECONDS = (0, 0.5, 1.5)


class Talkers:
    def __init__(self, traffic: Traffic, evidence: Evidence, agent_files: AgentFiles) -> None:
        self._traffic, self._evidence, self._agent_files = traffic, evidence, agent_files
        self._left_open: set[str] = set()  # the messages whose questions wait for a fault to pass

    async def flow(self, seed: int, turns: int, seconds: float) -> None:
        total = min(turns // SHARE_OF_TURNS, MOST_MESSAGES)
        chats = max(LEAST_CHATS, total // MESSAGES_PER_CHAT)

        async def talk(chat: int, seconds: float) -> None:
            messages = [
                Message(f"t{number}", TALKS[chat % 2], f"chat{chat // 2}") for number in range(chat, total, chats)
            ]
            await self._talk(Random(f"talk {seed} {chat}"), messages, seconds)

        await in_lanes(talk, chats, CHATS_AT_ONCE, seconds)

    async def keep_answering(self) -> None:
        calls, looked_at = self._evidence.calls, 0
        questions: dict[str, Message] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                new, looked_at = calls[looked_at:], len(calls)
                questions |= {one.name: Message(one.name, one.channel, one.conversation) for one in new if one.choices}
                for name in questions.keys() - self._left_open:
                    group.create_task(self._choose(choice_for(questions.pop(name))))
                await asyncio.sleep(0.1)

    async def _choose(self, choice: Message) -> None:
        """It is posted twice, as a platform may redeliver it."""
        await self._traffic.post(choice)
        await self._traffic.post(choice)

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
            lambda: self._agent_files.has_begun(correction.name) or self._evidence.has_ending(held),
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
            lambda: any(map(fits, self._evidence.calls_about(message))) or self._evidence.has_ending(message),
            f"{what} for {message.name}",
        )
