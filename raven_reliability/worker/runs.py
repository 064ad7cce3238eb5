"""This worker's runs: claim them, keep their leases, and report how they end."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, cast

from aiohttp import ClientSession
from django.conf import settings

from outbox.base.errors import Fenced
from outbox.base.files import Files
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.isolation import BATCH_SIZE
from outbox.files.streams import Streams
from raven_reliability.worker.commits import READ_COST, Calls, Reports, Requests
from raven_reliability.worker.news import News
from raven_reliability.worker.tasks import Tasks
from turns.lifecycle import leases
from turns.lifecycle.history import with_history
from turns.models import Turn
from turns.recovery.verdicts import hand_over
from turns.runners.base import Failure, Interrupted, NotSent, Question, Reply, Result, Run
from turns.runners.verbs import Answer, AnyVerb, Draft, LeaseStatus, Renew, Taken, Verb
from turns.runs import claims
from turns.runs.drafting import Drafts
from turns.runs.results import finish
from turns.runs.steps import once_not_early
from turns.runs.verbs import as_uploader, perform

log = logging.getLogger("raven_reliability.worker")

UNSTORABLE = Failure("internal_error")


class Runs:
    def __init__(
        self,
        holder: str,
        tasks: Tasks,
        calls: Calls,
        wake: Callable[[], None],
        on_finish: Callable[[float, Batch], None],
    ) -> None:
        """`on_finish` is called within each commit of results, with a monotonic time from before it began."""
        self.holder, self.tasks, self.calls = holder, tasks, calls
        self.held: set[str] = set()
        self.results: Reports[tuple[str, Result]] = Reports(
            lambda results: finish(results, partial(on_finish, time.monotonic())), self._finished, wake
        )
        self.verbs: Requests[tuple[str, AnyVerb]] = Requests(perform, wake)
        self.news, self.drafts = News(), Drafts(lambda lease_id, draft: self.verbs.ask((lease_id, draft)))
        self._left_to_lapse: set[str] = set()
        self._renewed_at = 0.0

    def claim(self, now: datetime) -> bool:
        claimed = False
        for name, runner in settings.AGENTS.items():
            if not runner.pulled:
                asked_at = time.monotonic()
                runs = with_history(claims.claim(name, self.holder, BATCH_SIZE, now), runner.history_length)
                self.held.update(run.lease_id for run in runs)
                self.tasks.start({run.lease_id: partial(self._run, name, run, asked_at) for run in runs})
                claimed |= bool(runs)
        return claimed

    def keep(self, now: datetime) -> None:
        """Renew our leases, and stop the runs whose lease has been closed: by a cancel, a deadline or recovery."""
        if self.held and time.monotonic() - self._renewed_at >= settings.LEASE_SECONDS / 4:
            leases.renew(self.holder, now, but_not=self._left_to_lapse)
            self._renewed_at = time.monotonic()
        ours = leases.open_leases().filter(holder=self.holder)
        if finished := [lease_id for lease_id, _ in self.results]:
            leases.await_reports(ours.filter(id__in=finished), clock.after(now, settings.LEASE_SECONDS))
        open_ids = set(ours.values_list("id", flat=True))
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

    def _finished(self, report: tuple[str, Result], answer: object) -> None:
        lease_id, result = report
        if isinstance(answer, Exception):
            if result is not UNSTORABLE:
                return self.results.put((lease_id, UNSTORABLE))
            self._left_to_lapse.add(lease_id)
        return self.held.discard(lease_id)

    async def _run(self, agent: str, run: Run, asked_at: float, http: ClientSession) -> None:
        runner = settings.AGENTS[agent]
        line = _Line(self, run, Streams(self.calls, as_uploader(agent)))
        try:
            if time.monotonic() - asked_at > settings.LEASE_SECONDS:
                await line(Renew())  # frozen since the claim: begin nothing under a lease that may be someone else's
            if runner.reattaches and run.mode == "run":
                run = replace(run, earlier_handle=await self.calls(partial(_earlier_handle, run)))
            result = await runner.run(run, http, line)
        except Fenced:
            return
        except (Exception, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log.exception("run.crashed", extra={"fields": {"turn": run.turn_id}})
            result = Interrupted("internal_error")
        finally:
            self.drafts.forget(run.lease_id)
        said = result.text if isinstance(result, Reply | Question) and isinstance(result.text, str) else ""
        self.results.put((run.lease_id, result), len(said) + len(run.text) // READ_COST)


@dataclass
class _Line:
    runs: Runs
    run: Run
    files: Files

    async def __call__(self, verb: Verb[Answer]) -> Answer:
        lease_id = self.run.lease_id
        if isinstance(verb, Draft):
            if self.run.shows_drafts:
                self.runs.drafts.put(lease_id, verb)
            return cast(Answer, Taken(id=lease_id))
        if isinstance(verb, Renew) and verb.wait:
            await self.runs.news.wait(lease_id, verb.wait)
        size = verb.size + len(self.run.text) // READ_COST
        answer: Answer = await once_not_early(lambda: self.runs.verbs.ask((lease_id, verb), size))
        if isinstance(answer, LeaseStatus) and answer.cancelled:
            raise Fenced("the turn was cancelled")
        return answer


def _earlier_handle(run: Run) -> Any:
    this = Turn.objects.values("conversation", "agent", "session_from").get(id=run.turn_id)
    kept = Turn.objects.filter(**this, handle__isnull=False)
    return kept.order_by("-number").values_list("handle", flat=True).first()
