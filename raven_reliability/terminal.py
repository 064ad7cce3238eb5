"""A conversation with the running service, as an adapter whose platform is this terminal."""

import asyncio
import os
import re
import uuid
from urllib.parse import urlencode

from rich.filesize import decimal
from rich.text import Text

from raven_reliability.client import Attachment, Client, File, Outgoing, Refused, TurnStatus, deliver
from raven_reliability.screen import Screen

# An agent's words must not drive the terminal.
CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")
SPEAKERS = {"reply": ("agent", "green"), "question": ("agent asks", "cyan"), "notice": ("service", "yellow")}
WATCH_SECONDS = 0.1
SEND_FILE = re.compile(r"""/file\s+(?:"([^"]+)"|'([^']+)'|(\S+))\s*(.*)""")
SAVE_FILE = re.compile(r"/save(?:\s+(\d{1,9}))?(?:\s+(.+))?")


class Chat:
    def __init__(self, client: Client, channel: str, conversation: str, screen: Screen) -> None:
        self.client, self.channel, self.conversation, self.screen = client, channel, conversation, screen
        self._progress: dict[str, Outgoing] = {}  # by delivery
        self._waiting: list[str] = []  # turns that may go on once a question is answered
        self._files: list[Attachment] = []  # those shown, which /save counts from 1

    async def run(self) -> None:
        """At the end of the input, wait for what is still owed. Piped lines go one at a time, so they can answer."""
        async with asyncio.TaskGroup() as group:
            delivering = group.create_task(deliver(self.client, self.channel, self._show))
            async with asyncio.TaskGroup() as watchers:
                async for line in self.screen.lines():
                    watcher = watchers.create_task(self._watch(await self._say(line)))
                    if not self.screen.is_typed:
                        await watcher
                        await self._follow_the_waiting()
            await self._follow_the_waiting()
            delivering.cancel()

    async def _say(self, line: str) -> TurnStatus | None:
        if saving := SAVE_FILE.fullmatch(line.strip()):
            await self._save(int(saving[1] or len(self._files)), saving[2] or ".")
            return None
        try:
            files = []
            if sending := SEND_FILE.fullmatch(line.strip()):
                path, line = sending[1] or sending[2] or sending[3], sending[4]
                files.append(await self.client.upload(File(os.path.expanduser(path))))
            key = uuid.uuid4().hex
            return await self.client.accept(
                self.channel, self.conversation, key, line, origin="chat", attachments=files
            )
        except (Refused, OSError, ValueError) as error:
            if isinstance(error, Refused) and error.status not in (413, 422, 507):
                raise
            self.screen.print(Text(f"Not accepted. {_why(error)}", "red"))
            return None

    async def _save(self, number: int, folder: str) -> None:
        if not 1 <= number <= len(self._files):
            self.screen.print(Text("Not saved. There is no such file.", "red"))
            return
        try:
            path = await self.client.save(self._files[number - 1], os.path.expanduser(folder))
        except (Refused, OSError, ValueError) as error:
            self.screen.print(Text(f"Not saved. {_why(error)}", "red"))
        else:
            self.screen.print(Text(f"  saved as {_harmless(str(path))}", "dim"))

    async def _watch(self, turn: TurnStatus | None, *, quietly: bool = False) -> None:
        """Until nothing more happens to it without a further line."""
        shown = ""
        while turn:
            state, delivery = turn["state"], turn["delivery"]["state"]
            line = state + (f" ({turn['reason']})" if turn["reason"] else "")
            at_rest = state not in ("accepted", "running") and delivery != "pending"
            line += f", {delivery}" if at_rest and delivery != "open" else ""
            if line != shown and not quietly:
                self.screen.print(Text(f"  turn {turn['id']}: {line}", "dim"))
            if (at_rest and turn["reason"] == "question") or (state == "accepted" and await self._is_asking()):
                self._waiting.append(turn["id"])
                return
            if at_rest:
                return
            await asyncio.sleep(WATCH_SECONDS)
            shown, turn = line, await self.client.turn(turn["id"])

    async def _is_asking(self) -> bool:
        """Words that are none of a question's choices wait behind it."""
        query = urlencode({"channel": self.channel, "conversation": self.conversation})
        turns = (await self.client.call("GET", f"/turns?{query}&state=awaiting_confirmation"))["items"]
        return any(turn["reason"] == "question" and turn["delivery"]["state"] != "pending" for turn in turns)

    async def _follow_the_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for turn_id in waiting:
            await self._watch(await self.client.turn(turn_id), quietly=True)

    async def _show(self, message: Outgoing) -> None:
        if message.conversation == self.conversation:
            self._note_progress(message)
        if message.type in SPEAKERS:
            files = [self._listed(file) for file in message.attachments]
            self.screen.print(self._spoken(message, message.type, "\n".join(filter(None, [message.text, *files]))))

    def _listed(self, file: Attachment) -> str:
        if "id" not in file:
            return f"[{file.get('url') or file.get('path')}]"
        self._files.append(file)
        return f"[{file['name']}, {decimal(file['size'])}: /save {len(self._files)}]"

    def _note_progress(self, message: Outgoing) -> None:
        if message.type == "progress":
            self._progress[message.delivery_id] = message
        elif message.final or message.type != "reply":
            self._progress.pop(message.delivery_id, None)
        drafts = [self._spoken(one, "reply", one.text.rstrip()) for one in self._progress.values() if one.draft]
        states = [one.activity or ("(still writing…)" if one.draft else one.text) for one in self._progress.values()]
        self.screen.show([*drafts, *(Text(f"  {_harmless(state)}", "dim italic") for state in dict.fromkeys(states))])

    def _spoken(self, message: Outgoing, type: str, words: str) -> Text:
        speaker, colour = SPEAKERS[type]
        where = "" if message.conversation == self.conversation else " (in another conversation)"
        return Text.assemble((f"{speaker}{where}> ", f"bold {colour}"), _harmless(words))


def _why(error: Exception) -> str:
    return error.detail if isinstance(error, Refused) else f"{getattr(error, 'strerror', None) or 'Not a path'}."


def _harmless(words: str) -> str:
    return CONTROL.sub("\ufffd", words.replace("\r\n", "\n"))
