"""Work that Raven does by itself: subagents, deep research and reminders. Each ends in a word to its chat."""

import asyncio
import time
import uuid
from collections.abc import Coroutine
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.hooks import hook
from raven_reliability.bridge.ledger import Entry
from raven_reliability.bridge.link import Link

CUT_OFF = "I was restarted while I worked on “{}” in the background, so I have no result. Some of it may be done."
UNREPORTED = "I had finished “{}” in the background, and was restarted before I could tell you. The result:\n\n{}"
MISSED = "I was not running at {}, when this was due: “{}”"
UNFINISHED = "I was restarted while I saw to this, which was due at {}: “{}” Some of it may be done."
STILL_IN_TIME_SECONDS = 600  # a job that is later than this may do more harm than good, so its chat decides
START_SECONDS = 60  # Raven looks at the clock after us, and would drop a job that falls due in between
LABEL_LENGTH = 200

_report: ContextVar[str] = ContextVar("report", default="")


class Background:
    """While such work goes on, the ledger holds what to say if we never see it end."""

    def __init__(self, agent: Any, scheduler: Any, link: Link) -> None:
        self._link, self._subagents = link, agent.subagents
        self._own_turns: dict[Any, str] = {}  # the lane of each, by its handle
        self.tasks: set[asyncio.Task[Any]] = set()
        self._submit, scheduler.submit = scheduler.submit, self._submit_own_turn
        self._subagent, agent.subagents._run_subagent = agent.subagents._run_subagent, self._run_subagent
        self._announce, agent.subagents._announce_result = agent.subagents._announce_result, self._announce_result
        research, recompute = hook("Research._run"), hook("Cron._recompute_next_runs")
        hook("Research")._run = lambda manager, *arguments: self._research(research(manager, *arguments), *arguments)
        hook("Cron")._recompute_next_runs = lambda cron: self._start_cron(cron, recompute)

    async def stop(self, lane: str) -> bool:
        handles = [handle for handle, its_lane in self._own_turns.items() if its_lane == lane]
        for handle in handles:
            handle.cancel()
        return bool(await self._subagents.cancel_by_session(lane) or handles)

    def _run_subagent(self, task_id: str, task: str, label: str, origin: dict[str, str]) -> Coroutine[Any, Any, None]:
        place = Place(origin["channel"], origin["chat_id"], origin["session_key"])
        return self._watched(self._subagent(task_id, task, label, origin), place, CUT_OFF.format(label))

    def _research(self, work: Any, _: str, query: str, routing: Any) -> Coroutine[Any, Any, None]:
        place = Place(routing.channel, routing.chat_id, routing.conversation)
        return self._watched(work, place, CUT_OFF.format(query[:LABEL_LENGTH]))

    async def _announce_result(self, task_id: str, label: str, task: str, result: str, *others: Any) -> None:
        # An error's text can quote a key, and is for the model to put into words.
        _report.set(CUT_OFF.format(label) if result.startswith("Error") else UNREPORTED.format(label, result))
        await self._announce(task_id, label, task, result, *others)

    def _submit_own_turn(self, request: Any) -> Any:
        handle, origins, source = self._submit(request), hook("Origin"), request.source
        if request.origin in (origins.SUBAGENT, origins.CRON):
            # For a reminder, Raven's own file of jobs shows that it was cut off.
            words = request.deliver_text or _report.get() if request.origin is origins.SUBAGENT else ""
            place = Place(source.channel, source.chat_id, request.conversation)
            self._own_turns[handle] = request.conversation
            self.tasks.add(asyncio.create_task(self._watched(self._ended(handle), place, words)))
        return handle

    async def _ended(self, handle: Any) -> None:
        try:
            await asyncio.shield(handle.result())
        finally:
            del self._own_turns[handle]

    def _watched(self, work: Coroutine[Any, Any, Any], place: Place, words: str) -> Coroutine[Any, Any, None]:
        """The entry is written at once, before Raven can promise to report back."""
        entry = _notice(uuid.uuid4().hex, place, words)
        if words and place.adapter in self._link.host.adapters:
            self._link.ledger.write(entry)

        async def watch() -> None:
            task = asyncio.current_task()
            assert task
            self.tasks.add(task)
            try:
                await work
            finally:
                self.tasks.discard(task)
                if not self._link.has_left:  # or else it is Raven's shutdown that has ended it
                    self._link.ledger.remove(entry)

        return watch()

    def _start_cron(self, cron: Any, recompute: Any) -> None:
        """Raven drops or skips every job that is overdue at its start, and tells nobody."""
        now, jobs, still_due = time.time(), list(cron._store.jobs), []
        for job in jobs:
            state, payload = job.state, job.payload
            due_at = (state.next_run_at_ms or float("inf")) / 1000
            is_ours = job.enabled and payload.to and payload.channel in self._link.host.adapters
            if not is_ours or due_at > now + START_SECONDS:
                continue
            if due_at > now or (state.claimed_by_pid is None and now - due_at <= STILL_IN_TIME_SECONDS):
                still_due.append(job)
                continue
            when = f"{datetime.fromtimestamp(due_at):%Y-%m-%d %H:%M}"
            words = (UNFINISHED if state.claimed_by_pid else MISSED).format(when, payload.message)
            entry = _notice(f"cron {job.id} {state.next_run_at_ms}", Place(payload.channel, payload.to), words)
            self._link.ledger.write(entry)
            self._link.make_good(entry)
            state.claimed_by_pid = state.claimed_at_ms = None  # a dead claim would hold the job up for half an hour
        cron._store.jobs = [job for job in jobs if job not in still_due]
        recompute(cron)
        cron._store.jobs += still_due


def _notice(key: str, place: Place, words: str) -> Entry:
    """Raven names the lane even where it is only the chat's own. The service must see one conversation."""
    thread = None if place.thread == f"{place.adapter}:{place.chat_id}" else place.thread
    return Entry(key, Place(place.adapter, place.chat_id, thread), words, history=["", words])
