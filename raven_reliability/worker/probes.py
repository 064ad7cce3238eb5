"""This worker's probes of the agents that are held, and of channels that have nothing to send."""

import asyncio
import logging
import time
from datetime import datetime
from functools import partial

from aiohttp import ClientSession
from django.conf import settings

from outbox.base.backoff import Backoff
from outbox.models import Channel
from outbox.sending import idle
from outbox.sending.calls import probe
from raven_reliability.worker.commits import Calls
from raven_reliability.worker.tasks import Tasks
from turns.lifecycle import agent_holds
from turns.models import AgentHold

log = logging.getLogger("raven_reliability.worker")

BETWEEN_PROBES = Backoff(0.5, 30)
PROBE_SECONDS = 120


class Probes:
    """A worker that has just started probes at once, since it may have a new key."""

    def __init__(self, tasks: Tasks, calls: Calls) -> None:
        self.tasks, self.calls = tasks, calls
        self._next_at: dict[str, float] = {}  # monotonic
        self._next_for_channel_at: dict[str, float] = {}

    def start(self, now: datetime) -> None:
        for hold in AgentHold.objects.filter(id__in=settings.AGENTS):
            if self._next_at.get(hold.id, 0) <= time.monotonic():
                self._next_at[hold.id] = float("inf")
                wait = BETWEEN_PROBES.after_seconds((now - hold.held_at).total_seconds())
                self.tasks.start({f"probe {hold.id}": partial(self._probe, hold, wait)})
        for channel in idle.channels_to_probe():
            # The listener of a channel that is not held has only just tried its token.
            every = 0 if channel.held_at else channel.transport.probe_every_seconds or 0
            if self._next_for_channel_at.setdefault(channel.name, time.monotonic() + every) <= time.monotonic():
                self._next_for_channel_at[channel.name] = float("inf")
                wait = every or BETWEEN_PROBES.after_seconds((now - (channel.held_at or now)).total_seconds())
                self.tasks.start({f"check {channel.name}": partial(self._probe_channel, channel, wait)})

    async def _probe(self, hold: AgentHold, wait: float, http: ClientSession) -> None:
        try:
            if not await asyncio.wait_for(settings.AGENTS[hold.id].probe(http), PROBE_SECONDS):
                await self.calls(partial(agent_holds.release, hold.id, hold.held_at))
        except Exception:
            log.exception("probe.failed", extra={"fields": {"agent": hold.id}})
        finally:
            self._next_at[hold.id] = time.monotonic() + wait

    async def _probe_channel(self, channel: Channel, wait: float, http: ClientSession) -> None:
        try:
            if trouble := await probe(channel.transport, http):
                wait = max(wait, trouble.retry_after or 0)
            # A probe that was throttled, or that got no answer, proves nothing.
            if (trouble.outcome == "blocked" and trouble.code != channel.held_code) if trouble else channel.held_at:
                await self.calls(partial(idle.record_probe, channel.id, channel.held_at, trouble))
        except Exception:
            log.exception("probe.failed", extra={"fields": {"channel": channel.name}})
        finally:
            self._next_for_channel_at[channel.name] = time.monotonic() + wait
