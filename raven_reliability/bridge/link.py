"""Join a gateway to the service: take its messages in, run its turns, and send on each of its channels."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from raven_reliability.bridge.host import Host, Inbound, Place
from raven_reliability.bridge.inbound import STOPS, Intake, retry_until_allowed
from raven_reliability.bridge.ledger import Entry, Ledger
from raven_reliability.bridge.names import channel_name
from raven_reliability.bridge.paths import OldPaths, naming
from raven_reliability.bridge.runs import Runs
from raven_reliability.client import Client, Outcome, Outgoing, Refused, deliver, work
from raven_reliability.work.folders import remove_abandoned, temporary_folder

DRAIN_SECONDS = 25
RESTART_DRAIN_SECONDS = 5  # whoever types /restart probably has a turn that is stuck
LAST_SENDS_SECONDS = 5
# Even a small file can be slow, and one that is cut short may arrive all the same, and then again.
LEAST_UPLOAD_SECONDS = 120


class Link:
    def __init__(self, client: Client, agent: str, host: Host) -> None:
        self.client, self.agent, self.host = client, agent, host
        self.ledger = Ledger(host.folder / agent)
        self._old_paths = OldPaths(client, host.folder / f"{agent}.since")
        self.intake = Intake(client, agent, host, self.ledger)
        self.runs = Runs(self.intake, partial(self.leave, restart=True))
        self.intake.on_cancelled = self.runs.stop
        self.restarting = self.has_left = False
        self._leaving, self._stop_sending = asyncio.Event(), asyncio.Event()
        for entry in self.ledger.left_over():
            self.make_good(entry)

    async def accept(self, message: Inbound) -> None:
        if not await self.intake.accept(message) and message.text.strip().lower() in STOPS:
            # Only the service can tell a redelivered /stop from a new one, but while it is away we cannot wait.
            self.runs.stop_all_in(message.place)
            await self.intake.stop_background_work(message.place)

    async def announce(self, place: Place, text: str, files: Sequence[str]) -> None:
        """Queue what answers no turn of ours: cron, the heartbeat, a subagent's result."""
        for path in files:
            await self.intake.announce(place, "", path)
        if text.strip():
            await self.intake.announce(place, text)

    def make_good(self, entry: Entry) -> None:
        """Act on an entry of the ledger that nobody will settle now. One of a disabled adapter waits for its return."""
        if entry.place.adapter not in self.host.adapters:
            return
        if entry.history:
            self.host.remember(entry.place, *entry.history)
        if entry.history and not entry.text:
            self.ledger.remove(entry)
        else:
            (self.intake.outward if entry.sender is None else self.intake.inward).add(entry)

    def leave(self, *, restart: bool = False) -> None:
        """If both an exit and a restart are asked for, in either order, it exits."""
        self.restarting = restart and (self.restarting or not self._leaving.is_set())
        self._leaving.set()

    async def run(self) -> None:
        """Return after `leave`, once what is under way has finished or has had its time."""
        try:
            await self._run()
        finally:
            self.has_left = True

    async def _run(self) -> None:
        remove_abandoned()
        async with asyncio.TaskGroup() as group:
            working = group.create_task(self._work())
            sending = [group.create_task(self._send_on(adapter)) for adapter in self.host.adapters]
            await self._leaving.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(RESTART_DRAIN_SECONDS if self.restarting else DRAIN_SECONDS):
                    while not working.done() or self.host.is_busy():
                        await asyncio.sleep(0.05)
            working.cancel()
            await self._wait_for_last_replies()
            self._stop_sending.set()
            await asyncio.wait([working, *sending], timeout=LAST_SENDS_SECONDS)
            for task in sending:
                task.cancel()

    async def _work(self) -> None:
        await retry_until_allowed(self.runs.withdraw_old_questions)  # before a message can be taken for an answer
        self.intake.inward.may_send.set()
        self.intake.outward.may_send.set()
        # More than the gateway runs at once, so that /restart gets through when all of those are stuck.
        options: dict[str, Any] = {"concurrency": 2 * self.host.turns_at_once, "defer_start": True}
        options |= {"stop": self._leaving, "on_stopped": self.runs.stop_waiting}
        await retry_until_allowed(partial(work, self.client, self.agent, self.runs.handle, **options))

    async def _wait_for_last_replies(self) -> None:
        with suppress(TimeoutError, Refused):  # what is held or stuck waits for the next start
            async with asyncio.timeout(LAST_SENDS_SECONDS):
                while not self.intake.outward.is_idle:
                    await asyncio.sleep(0.05)
                while (await self.client.call("GET", "/turns?delivery_state=pending&limit=1"))["items"]:
                    await asyncio.sleep(0.1)

    async def _send_on(self, adapter: str) -> None:
        # Several adapters drop a message in silence while they are not connected.
        while not (self.host.is_connected(adapter) or self._stop_sending.is_set()):
            await asyncio.sleep(0.05)
        channel, send = channel_name(self.agent, adapter), partial(self._send, adapter)
        options: dict[str, Any] = {"stop": self._stop_sending, "least_upload_seconds": LEAST_UPLOAD_SECONDS}
        await retry_until_allowed(partial(deliver, self.client, channel, send, **options))

    async def _send(self, adapter: str, message: Outgoing) -> Outcome | None:
        place = Place.of(adapter, message.conversation, message.context)
        if message.type == "clear":
            await self.host.stop_typing(place)
        if message.type in ("clear", "progress"):  # a placeholder could never be taken back
            return None
        if not self.host.is_connected(adapter):
            return Outcome("blocked", "not_connected")
        references = [file for file in message.attachments if "id" not in file]
        text = "\n".join(filter(None, [message.text, *(file["url"] for file in references if "path" not in file)]))
        named = [file["path"] for file in references if "path" in file]
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(message.expires_in / 2):  # nothing is sent yet, so this is no `unknown`
                    if named and not await self._old_paths.allowed_in(message.delivery_id):
                        text, named = naming(text, named), []
                    copies = []
                    for file in message.attachments:
                        if "id" in file:
                            folder = await stack.enter_async_context(temporary_folder())
                            copies.append(str(await self.client.save(file, folder)))
            except Refused as refusal:
                return Outcome("rejected", "gone") if refusal.status == 404 else Outcome("retry", refusal.code)
            except OSError:
                return Outcome("retry", "file_not_copied")
            outcome = await self.host.send(place, text, [*named, *copies])
        if named and outcome and outcome.outcome == "rejected":
            return await self.host.send(place, naming(text, named), [])
        return outcome
