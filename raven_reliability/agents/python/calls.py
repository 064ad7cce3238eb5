"""In the agent's process: call the function for each run, and say how each call ended."""

import asyncio
import inspect
import logging
import os
import select
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, thread
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn

from raven_reliability.agents.python import endings, files, wire
from raven_reliability.agents.python.drafts import Drafts
from raven_reliability.agents.python.inbox import Inbox
from raven_reliability.agents.python.line import Line
from raven_reliability.agents.python.run import AgentRun
from raven_reliability.client import LeaseLost
from raven_reliability.client.steps import Steps
from turns.runners.base import Failure, NotSent, Question, Reply, Result
from turns.runners.verbs import Renew, Start

log = logging.getLogger("raven_reliability.agents")

# As in Python 3.12.8 and later. Without it, a multiprocessing child that a pool's thread forked exits with status 1.
os.register_at_fork(after_in_child=thread._threads_queues.clear)  # type: ignore[attr-defined]

_jobs: ContextVar[set[Future[Any]]] = ContextVar("jobs")


class Threads(ThreadPoolExecutor):
    """Notes each call's jobs, since cancelling a call does not end them. `asyncio.to_thread` comes here too."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        job, jobs = super().submit(function, *args, **kwargs), _jobs.get(set())
        jobs.add(job)
        job.add_done_callback(jobs.discard)
        return job


class Calls:
    def __init__(
        self, function: Callable[[AgentRun], Any], threads: int, worker: socket.socket, gate: socket.socket
    ) -> None:
        self._function, self._gate = function, gate
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._line = AgentRun.line = Line(worker)
        AgentRun.drafts = Drafts(self._line)
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(Threads(threads, thread_name_prefix="agent"))
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._stopped: set[str] = set()

    def serve(self) -> NoReturn:
        self._line.send(wire.encode("loaded", None))
        threading.Thread(target=self._line.listen, args=[self._hand_to_loop], name="line").start()
        threading.Thread(target=AgentRun.drafts.keep_sending, name="drafts").start()
        while True:
            with suppress(BaseException):  # such as sys.exit() in a task that the agent made, or in a signal handler
                self._loop.run_forever()
            if not self._line.is_ours:
                os._exit(1)

    def _hand_to_loop(self, message: list[Any]) -> None:
        self._loop.call_soon_threadsafe(self._obey, message)

    def _obey(self, message: list[Any]) -> None:
        match message:
            case ["call", lease_id, given]:
                run = AgentRun(**given | {"history": tuple(map(tuple, given["history"]))})
                AgentRun.inboxes[lease_id], AgentRun.steps[lease_id] = Inbox(run, self._line), Steps()
                self._tasks[lease_id] = self._loop.create_task(self._attend(run))
            case ["stop", lease_id] if lease_id in self._tasks:
                self._stopped.add(lease_id)
                self._loop.call_soon(self._tasks[lease_id].cancel)  # not before its first step, or it would say nothing
                AgentRun.inboxes[lease_id].close()

    async def _attend(self, run: AgentRun) -> None:
        jobs: set[Future[Any]] = set()
        _jobs.set(jobs)
        result: Result
        try:
            result = await self._result_of(run)
        except BaseException as error:
            result = self._crashed(run, error)
        self._leave_if_forked(0)
        inbox, unread = AgentRun.inboxes[run.lease_id], []
        inbox.close()
        with suppress(asyncio.CancelledError):  # a stop that comes just now, after which no result counts
            unread = await inbox.unread()
        if run.lease_id in self._stopped and jobs:
            await asyncio.gather(*map(asyncio.wrap_future, jobs.copy()), return_exceptions=True)
        del self._tasks[run.lease_id], AgentRun.inboxes[run.lease_id], AgentRun.steps[run.lease_id]
        self._stopped.discard(run.lease_id)
        self._line.send(endings.encode(run.lease_id, result, unread))

    async def _result_of(self, run: AgentRun) -> Result:
        try:
            await asyncio.wrap_future(self._line.ask(run.lease_id, Renew() if run.declares_steps else Start()))
        except Exception:
            return NotSent("start_refused")
        entered, answer = self._enter(run) if self._is_async else await asyncio.to_thread(self._enter, run)
        if not entered:
            return NotSent("process_retired")
        answer = await answer if inspect.isawaitable(answer) else answer
        if isinstance(answer, Reply | Question) and files.are_offered(answer.attachments):
            stored = await asyncio.to_thread(files.store_offered, self._line, run.lease_id, answer.attachments)
            answer = replace(answer, attachments=stored)
        return endings.as_result(answer, run)

    def _enter(self, run: AgentRun) -> tuple[bool, Any]:
        """Whether the function was called, and what it returned. `wire` says why this order matters."""
        gate = select.poll()
        gate.register(self._gate, select.POLLIN)
        self._line.send(wire.encode("entered", run.lease_id))
        if gate.poll(0):
            return False, None
        try:
            answer = self._function(run)
        except BaseException as error:  # here, because a future cannot carry StopIteration
            answer = self._crashed(run, error)
        self._leave_if_forked(0)
        return True, answer

    def _crashed(self, run: AgentRun, error: BaseException) -> Failure:
        self._leave_if_forked(error.code or 0 if isinstance(error, SystemExit) else 1)
        if not (run.lease_id in self._stopped or isinstance(error, LeaseLost)):
            log.error("agent.crashed", exc_info=error, extra={"fields": {"turn": run.turn_id}})
        return Failure("agent_error")

    def _leave_if_forked(self, status: object) -> None:
        """A child of `os.fork()` that comes back out of the function must not go on as a second agent."""
        if not self._line.is_ours:
            os._exit(status if isinstance(status, int) else 1)
