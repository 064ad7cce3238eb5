"""Post messages as a platform would: until acknowledged, sometimes twice at once, and sometimes again later."""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count
from random import Random

from raven_reliability.client import Attachment, Client, File, Refused
from raven_reliability.drill import files
from raven_reliability.drill.evidence import EFFECTS, SAFE, STEPS, TYPED_CHOICE, Ack, Evidence, Message, is_settled
from raven_reliability.drill.lanes import in_lanes
from raven_reliability.drill.nodes import Node
from raven_reliability.drill.waiting import CannotContinue, until, within_time_limit

TURNS_PER_CONVERSATION = 12
CONVERSATIONS_AT_ONCE = 300
MESSAGES_PER_FILE, MOST_FILES = 5, 100
RACING, REDELIVERED = 0.1, 0.2
RUN_SECONDS = (0, 0, 0.1, 0.5)  # the last is long enough for a placeholder
FAIL_OVER_SECONDS = 3
BEAT_SECONDS = 0.3  # posts go out on a beat, so that those of a crowd share requests and commits


class Traffic:
    def __init__(self, clients: dict[Node, Client], evidence: Evidence) -> None:
        self._clients, self._evidence = clients, evidence
        self._tries = count()
        self._last_node: dict[str, Node] = {}

    async def post(self, message: Message, run_seconds: float = 0, *, asks: bool = False) -> None:
        name, status = message.name, None
        context = {"name": name, "seconds": run_seconds, "asks": asks}
        text = TYPED_CHOICE if message.is_choice else name
        sent: list[Attachment] = []
        async with within_time_limit(f"{name} to be acknowledged"):
            while not status:
                with suppress(TimeoutError):
                    async with asyncio.timeout(FAIL_OVER_SECONDS if len(self._clients) > 1 else None):
                        client = self._route(name)
                        if message.has_file and not sent:
                            sent = [await client.upload(File(files.sent_with(name), f"{name}.bin"))]
                        status = await client.accept(
                            message.channel, message.conversation, name, text, attachments=sent, context=context
                        )
        self._evidence.acks.append(Ack(message, status["id"]))

    async def flow(self, seed: int, turns: int, seconds: float) -> None:
        chats, per_file = max(3, turns // TURNS_PER_CONVERSATION), max(MESSAGES_PER_FILE, turns // MOST_FILES)

        async def converse(chat: int, seconds: float) -> None:
            # The channels use the same conversation ids, which must not mix.
            channel, conversation = (SAFE, EFFECTS, STEPS)[chat % 3], f"chat{chat // 3}"
            messages = [
                Message(f"m{number}", channel, conversation, has_file=number % per_file == 0)
                for number in range(chat, turns, chats)
            ]
            await self._converse(Random(f"traffic {seed} {chat}"), messages, seconds)
            if chat + CONVERSATIONS_AT_ONCE < chats:  # or a backlog would grow, and hold up the scene of each fault
                with suppress(CannotContinue):  # the judge will miss it
                    await until(partial(self._evidence.has_ending, messages[-1]), "an ending", every=0.5)

        await in_lanes(converse, chats, CONVERSATIONS_AT_ONCE, seconds)

    async def keep_downloading(self, done: asyncio.Event) -> None:
        """Each file as soon as the channel hears of it, so that faults strike downloads too."""
        evidence, looked_at = self._evidence, 0
        while looked_at < len(evidence.calls) or not done.is_set():
            new, looked_at = evidence.calls[looked_at:], len(evidence.calls)
            for file_id in {file_id for call in new for file_id in call.file_ids if file_id not in evidence.digests}:
                with suppress(Refused):  # the judge will miss it
                    evidence.digests[file_id] = files.digest(await self._download(file_id))
            await asyncio.sleep(0.05)

    async def _download(self, file_id: str) -> bytes:
        async with within_time_limit("a file to be downloaded"):
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(FAIL_OVER_SECONDS if len(self._clients) > 1 else None):
                        return b"".join([piece async for piece in self._route(file_id).stream({"id": file_id})])

    async def read_statuses(self) -> None:
        """The newest first, and as far back as any was unsettled at the last reading."""
        known, after = self._evidence.statuses, ""
        wanted = {ack.turn_id for ack in self._evidence.acks} - {pk for pk, one in known.items() if is_settled(one)}
        while True:
            async with within_time_limit("the turns' statuses"):
                page = await self._route("statuses").call("GET", f"/turns?limit=1000{after}")
            known |= {status["id"]: status for status in page["items"]}
            wanted.difference_update(status["id"] for status in page["items"])
            if not (page["next"] and wanted):
                return
            after = f"&after={page['next']}"

    def _route(self, name: str) -> Client:
        """Take the live nodes in turn, as a load balancer would. A repeat goes to another than the last time."""
        live = [node for node in self._clients if node.is_live] or list(self._clients)
        choices = [node for node in live if node is not self._last_node.get(name)] or live
        self._last_node[name] = node = choices[next(self._tries) % len(choices)]
        return self._clients[node]

    async def _converse(self, random: Random, messages: list[Message], seconds: float) -> None:
        """Each message waits for the last one's acknowledgement, which is what gives them an order."""
        loop = asyncio.get_running_loop()
        instants = sorted(loop.time() + random.uniform(0, seconds) for _ in messages)
        for number, (message, instant) in enumerate(zip(messages, instants, strict=True)):
            await asyncio.sleep(instant - loop.time())
            await asyncio.sleep(-loop.time() % BEAT_SECONDS)
            run_seconds = random.choice(RUN_SECONDS)
            async with asyncio.TaskGroup() as group:
                for _ in range(2 if random.random() < RACING else 1):
                    group.create_task(self.post(message, run_seconds))
                if number and random.random() < REDELIVERED:
                    group.create_task(self.post(messages[random.randrange(number)]))
