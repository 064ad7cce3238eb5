"""A conversation with the running service, as an adapter whose platform is this terminal."""

import asyncio
import re
import sys
import threading
import uuid
from collections.abc import AsyncIterator

from rich.console import Console
from rich.text import Text

from raven_reliability.client import Client, Outgoing, Refused, TurnStatus, deliver

# An agent's words must not drive the terminal.
CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")
SPEAKERS = {"reply": ("agent", "green"), "question": ("agent asks", "cyan"), "notice": ("service", "yellow")}
WATCH_SECONDS = 0.1


class Chat:
    def __init__(self, client: Client, channel: str, conversation: str) -> None:
        self.client, self.channel, self.conversation = client, channel, conversation
        self.console = Console(soft_wrap=True)

    async def run(self) -> None:
        """At the end of the input, wait for what is still owed. Piped lines go one at a time, so they can answer."""
        async with asyncio.TaskGroup() as group:
            delivering = group.create_task(deliver(self.client, self.channel, self._show))
            async with asyncio.TaskGroup() as watchers:
                async for line in _lines():
                    watcher = watchers.create_task(self._watch(await self._say(line)))
                    if not sys.stdin.isatty():
                        await watcher
            delivering.cancel()

    async def _say(self, line: str) -> TurnStatus | None:
        try:
            return await self.client.accept(self.channel, self.conversation, uuid.uuid4().hex, line, origin="chat")
        except Refused as refusal:
            if refusal.status not in (413, 422):
                raise
            self.console.print(Text(f"Not accepted. {refusal.detail}", "red"))
            return None

    async def _watch(self, turn: TurnStatus | None) -> None:
        shown = ""
        while turn:
            state, delivery = turn["state"], turn["delivery"]["state"]
            line = state + (f" ({turn['reason']})" if turn["reason"] else "")
            at_rest = state not in ("accepted", "running") and delivery != "pending"
            line += f", {delivery}" if at_rest and delivery != "open" else ""
            if line != shown:
                self.console.print(Text(f"  turn {turn['id']}: {line}", "dim"))
            if at_rest:
                return
            await asyncio.sleep(WATCH_SECONDS)
            shown, turn = line, await self.client.turn(turn["id"])

    async def _show(self, message: Outgoing) -> None:
        if message.type in SPEAKERS:
            speaker, colour = SPEAKERS[message.type]
            where = "" if message.conversation == self.conversation else " (in another conversation)"
            files = [f"[{file.get('url') or file.get('path')}]" for file in message.attachments]
            words = CONTROL.sub("\ufffd", "\n".join(filter(None, [message.text.replace("\r\n", "\n"), *files])))
            self.console.print(Text.assemble((f"{speaker}{where}> ", f"bold {colour}"), words))


async def _lines() -> AsyncIterator[str]:
    lines: asyncio.Queue[str | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def read() -> None:
        # A reader of its own, because a daemon thread blocked inside sys.stdin aborts the interpreter's exit.
        with open(sys.stdin.fileno(), errors="replace", closefd=False) as source:
            for line in source:
                loop.call_soon_threadsafe(lines.put_nowait, line.rstrip("\n"))
        loop.call_soon_threadsafe(lines.put_nowait, None)

    threading.Thread(target=read, daemon=True).start()
    while (line := await lines.get()) is not None:
        if line.strip():
            yield line
