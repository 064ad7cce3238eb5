"""What the agent says between prompts, such as a reminder. It goes out as a proactive message."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable

from raven_reliability.client import Client, Job, Refused
from raven_reliability.work.acp.agent import Json
from raven_reliability.work.acp.records import Record, Unsent
from raven_reliability.work.acp.speech import Speech
from raven_reliability.work.process import MAX_OUTPUT_BYTES

log = logging.getLogger("raven_reliability.work")

QUIET_SECONDS = 2  # nothing marks the end of such a message
MOST_UNSENT = 100
LONGEST = MAX_OUTPUT_BYTES // 4  # in characters, so that the service never refuses it


class Unasked:
    """A message is in the record until the service has it, so it outlasts an outage in which we are restarted."""

    def __init__(self, client: Client, record: Record, save: Callable[[], None], speech: Speech) -> None:
        self._client, self._record, self._save, self.speech = client, record, save, speech
        self._quiet_at = 0.0
        self._is_wanted_now = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._sending and not self._sending.done())

    def hear(self, update: Json) -> None:
        self.speech.hear(update)
        if self.speech:
            self._record.reminds, self._quiet_at = True, time.monotonic() + QUIET_SECONDS
            self.send_soon()

    def say(self, text: str) -> None:
        self._keep(Unsent(key=uuid.uuid4().hex, text=text))
        self.send_soon()

    def send_soon(self) -> None:
        if not self.is_busy:
            self._is_wanted_now.clear()
            self._sending = asyncio.create_task(self._send())

    async def flush(self) -> None:
        if self._sending:
            self._is_wanted_now.set()
            await asyncio.wait([self._sending])

    async def hand_to(self, job: Job) -> None:
        """What the service would not take as a proactive message goes before the next reply."""
        await self.flush()
        for message in list(self._record.unsent):
            await job.emit(message.text, key=message.key, attachments=message.attachments)
            self._forget(message)

    async def _send(self) -> None:
        record, refused = self._record, set()
        while (waiting := [message for message in record.unsent if message.key not in refused]) or self.speech:
            if waiting:
                one = waiting[0]
                place, about = (record.channel, record.conversation), record.context
                try:
                    await self._client.announce(*place, one.key, one.text, attachments=one.attachments, context=about)
                    self._forget(one)
                except Refused as refusal:
                    refused.add(one.key)
                    fields = {
                        "channel": record.channel,
                        "code": refusal.code,
                        "hint": "list it in the client's channels",
                    }
                    log.warning("acp.proactive_refused", extra={"fields": fields})
            elif time.monotonic() < self._quiet_at and not self._is_wanted_now.is_set():
                await asyncio.sleep(0.1)
            else:
                said = self.speech.take()
                files = list(await self._client.store(said.attachments))
                text = said.text[:LONGEST].encode(errors="replace").decode() + "…" * (len(said.text) > LONGEST)
                self._keep(Unsent(key=uuid.uuid4().hex, text=text, attachments=files))

    def _keep(self, message: Unsent) -> None:
        if len(self._record.unsent) >= MOST_UNSENT:
            log.warning("acp.proactive_dropped", extra={"fields": {"session": self._record.key}})
        self._record.unsent = [*self._record.unsent, message][-MOST_UNSENT:]
        self._save()

    def _forget(self, message: Unsent) -> None:
        self._record.unsent = [other for other in self._record.unsent if other is not message]
        self._save()
