"""This worker's runs: claim them, keep their leases, and report how they end."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from aiohttp import ClientSession
from django.conf import settings

from outbox.errors import Fenced
from raven_reliability.worker.commits import BATCH_SIZE, Calls, Reports
from raven_reliability.worker.tasks import Tasks
from turns import leases
from turns.models import Turn
from turns.recovery import hand_over
from turns.results import finish
from turns.runners.base import Failure, Interrupted, NotSent, Result, Run, Runner

log = logging.getLogger("raven_reliability.worker")

UNSTORABLE = Failure("internal_error")


class Runs:
    def __init__(self, holder: str, tasks: Tasks, calls: Calls, ring: Callable[[], None]) -> None:
        self.holder, self.tasks, self.calls = holder, tasks, calls
        self.held: set[str] = set()
        self.results: Reports[tuple[str, Result]] = Reports(self._finish, self._cannot_finish, ring)
        self._left_to_lapse: set[str] = set()
        self._renewed_at = 0.0

    def claim(self, now: datetime) -> bool:
        claimed = False
        for name, runner in settings.AGENTS.items():
            if not runner.pulled:
                asked_at = time.monotonic()
                runs = leases.claim(name, self.holder, BATCH_SIZE, now)
                self.held.update(run.lease_id for run in runs)
                self.tasks.start({run.lease_id: partial(self._run, runner, run, asked_at) for run in runs})
                claimed |= bool(runs)
        return claimed

    def keep(self, now: datetime) -> None:
        """Renew our leases, and stop the runs whose lease has been closed: by a cancel, a deadline or recovery."""
        if self.held and time.monotonic() - self._renewed_at >= settings.LEASE_SECONDS / 4:
            leases.renew(self.holder, now, but_not=self._left_to_lapse)
            self._renewed_at = time.monotonic()
        open_ids = set(leases.open_leases().filter(holder=self.holder).values_list("id", flat=True))
        self.tasks.cancel(self.held - open_ids)
        self._left_to_lapse &= open_ids
        # A claim whose commit was never confirmed to us. We know that nothing was run under it.
        for lease_id in open_ids - self.held - self._left_to_lapse:
            self.results.put((lease_id, NotSent("claim_unconfirmed")))
        self.held = open_ids - self._left_to_lapse

    def hand_over(self) -> None:
        held = list(self.held)
        for start in range(0, len(held), BATCH_SIZE):
            hand_over(held[start : start + BATCH_SIZE])

    def _finish(self, results: list[tuple[str, Result]]) -> list[bool]:
        taken = finish(results)
        self.held.difference_update(lease_id for lease_id, _ in results)
        return taken

    def _cannot_finish(self, report: tuple[str, Result]) -> None:
        lease_id, result = report
        if result is UNSTORABLE:
            self.held.discard(lease_id)
            self._left_to_lapse.add(lease_id)
        else:
            self.results.put((lease_id, UNSTORABLE))

    async def _run(self, runner: Runner, run: Run, asked_at: float, http: ClientSession) -> None:
        started = False

        async def keep(handle: Any) -> None:
            nonlocal started
            if await self.calls(partial(leases.check_in, run.lease_id, start=not started, handle=handle)) is None:
                raise Fenced("the turn was cancelled")
            started = True

        try:
            if time.monotonic() - asked_at > settings.LEASE_SECONDS:
                # Frozen since the claim: begin nothing under a lease that may be someone else's by now.
                await self.calls(partial(_still_held, run.lease_id))
            if runner.reattaches and run.mode == "run":
                run = replace(run, earlier_handle=await self.calls(partial(_earlier_handle, run)))
            result = await runner.run(run, http, keep)
        except Fenced:
            return
        except (Exception, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log.exception("run.crashed", extra={"fields": {"turn": run.turn_id}})
            result = Interrupted("internal_error")
        self.results.put((run.lease_id, result))


def _earlier_handle(run: Run) -> Any:
    agent = Turn.objects.filter(id=run.turn_id).values("agent")
    kept = Turn.objects.filter(conversation_id=run.session, agent__in=agent, handle__isnull=False)
    return kept.order_by("-number").values_list("handle", flat=True).first()


def _still_held(lease_id: str) -> None:
    if leases.check_in(lease_id, start=False) is None:
        raise Fenced("the turn was cancelled")
