"""This worker's sends: claim them, make them, and report their outcomes."""

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial

from aiohttp import ClientSession
from django.conf import settings
from django.db import transaction

from outbox.base.files import Files
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.isolation import BATCH_SIZE, update_unlocked
from outbox.models import Attempt, Channel, Message
from outbox.sending import uploads
from outbox.sending.attempts import REPORT_SECONDS, claim_added, claim_sends, ready_channels
from outbox.sending.calls import make_attempt
from outbox.sending.outcomes import record_outcomes
from outbox.transport import Outcome, Outgoing, Transport
from raven_reliability.worker.commits import READ_COST, Reports
from raven_reliability.worker.tasks import Tasks
from turns.intake.recalling import newest_context

SENDS_AT_ONCE = 100  # per channel
# A send that has taken this long stops counting, so that slow conversations cannot crowd out the others.
SLOW_SECONDS = 1
MOST_UNRECORDED = 4 * BATCH_SIZE  # outcomes that may wait for their commit before sends pause: a crash loses them


class Sends:
    def __init__(self, holder: str, tasks: Tasks, files: Files, wake: Callable[[], None]) -> None:
        self.holder, self.tasks, self.files = holder, tasks, files
        self._uploading: set[str] = set()
        self._backed_up: set[int] = set()  # the channels that had more due than we had room for
        self.in_flight: dict[str, tuple[str, float]] = {}
        self.outcomes: Reports[tuple[str, Outcome]] = Reports(
            record_outcomes, lambda report, _: self._forget(report[0]), wake
        )

    def claim(self, now: datetime) -> bool:
        claimed, self._backed_up = False, set()
        for channel in ready_channels(now):
            asked_at, room = time.monotonic(), self._room(channel)
            messages = claim_sends(channel, self.holder, room, now) if room > 0 else []
            self._start(channel, _with_credentials(channel, messages), asked_at)
            claimed |= bool(messages)
            if len(messages) >= room:
                self._backed_up.add(channel.id)
        return claimed

    def claim_added(self, asked_at: float, batch: Batch) -> None:
        """Within the commit that queues them, unless they would pass others that wait for room."""
        for pk in {message.channel_id for message in batch.held(Message)} - self._backed_up:
            if (room := self._room(channel := batch.channels[pk])) > 0:
                messages = _with_credentials(channel, claim_added(batch, channel, self.holder, room))
                transaction.on_commit(partial(self._start, channel, messages, asked_at))

    def _room(self, channel: Channel) -> int:
        if channel.name not in settings.CHANNELS or channel.transport.pulled or self.outcomes.count >= MOST_UNRECORDED:
            return 0
        slow_since = time.monotonic() - SLOW_SECONDS
        return SENDS_AT_ONCE - sum(name == channel.name and at > slow_since for name, at in self.in_flight.values())

    def _start(self, channel: Channel, messages: list[Outgoing], asked_at: float) -> None:
        self.in_flight.update({message.attempt_id: (channel.name, asked_at) for message in messages})
        self._uploading.update(message.attempt_id for message in messages if message.file)
        self.tasks.start({m.attempt_id: partial(self._send, channel.transport, m, asked_at) for m in messages})

    def keep(self, now: datetime) -> None:
        """A sweep would call a known outcome unknown. An unknown one keeps its expiry, which the resend waits for."""
        if answered := [attempt_id for attempt_id, result in self.outcomes if result.outcome != "unknown"]:
            until = clock.after(now, settings.LEASE_SECONDS)
            update_unlocked(Attempt.objects.filter(id__in=answered, expires_at__lt=until), expires_at=until)
        if self._uploading:
            lapsed = uploads.renew(self._uploading, now, settings.SEND_TIMEOUT_SECONDS + REPORT_SECONDS)
            self.tasks.cancel(lapsed)
            for attempt_id in lapsed:
                self._forget(attempt_id)

    def _forget(self, attempt_id: str) -> None:
        """An attempt whose outcome could not be stored is left to lapse."""
        self.in_flight.pop(attempt_id, None)
        self._uploading.discard(attempt_id)

    async def _send(self, transport: Transport, message: Outgoing, asked_at: float, http: ClientSession) -> None:
        outcome = await make_attempt(
            transport, replace(message, files=self.files) if message.file else message, http, asked_at
        )
        self.outcomes.put((message.attempt_id, outcome), len(message.part.get("text", "")) // READ_COST)


def _with_credentials(channel: Channel, messages: list[Outgoing]) -> list[Outgoing]:
    if messages and channel.transport.context_is_credential:
        return [replace(message, context=newest_context(channel, message.conversation)) for message in messages]
    return messages
