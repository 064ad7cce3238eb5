"""This worker's probes of the agents that are held."""

import asyncio
import logging
import time
from datetime import datetime
from functools import partial

from aiohttp import ClientSession
from django.conf import settings

from outbox.base.backoff import Backoff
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

    def start(self, now: datetime) -> None:
        for hold in AgentHold.objects.filter(id__in=settings.AGENTS):
            if self._next_at.get(hold.id, 0) <= time.monotonic():
                self._next_at[hold.id] = float("inf")
                wait = BETWEEN_PROBES.after_seconds((now - hold.held_at).total_seconds())
                self.tasks.start({f"probe {hold.id}": partial(self._probe, hold, wait)})

    async def _probe(self, hold: AgentHold, wait: float, http: ClientSession) -> None:
        try:
            if not await asyncio.wait_for(settings.AGENTS[hold.id].probe(http), PROBE_SECONDS):
                await self.calls(partial(agent_holds.release, hold.id, hold.held_at))
        except Exception:
            log.exception("probe.failed", extra={"fields": {"agent": hold.id}})
        finally:
            self._next_at[hold.id] = time.monotonic() + wait
