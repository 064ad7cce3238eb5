"""Follow a run to its end: by its stream while that lasts, and then by polling."""

import asyncio
import time
from contextlib import aclosing

from django.conf import settings

from outbox.base.backoff import Backoff
from raven_reliability.agents.hermes import history
from raven_reliability.agents.hermes.answers import as_reply
from raven_reliability.agents.hermes.approving import Approvals
from raven_reliability.agents.hermes.submitting import Handle
from raven_reliability.agents.hermes.wire import TOO_LARGE, WAITING, Fault, Server, Status
from turns.runners.approvals import DENY
from turns.runners.base import Failure, Reply, Run
from turns.runners.verbs import Draft, Line, Renew
from turns.runners.words import Words

BETWEEN_POLLS = Backoff(0.1, 2)
DRAFT_EVERY_SECONDS = 0.5  # the service stores one a second
FAILURES = {"failed": "agent_failed", "cancelled": "agent_cancelled"}


class Following:
    def __init__(self, server: Server, run: Run, line: Line, handle: Handle, approval_seconds: float) -> None:
        self._server, self._run, self._line, self._handle = server, run, line, handle
        self._approvals = Approvals(server, handle["run"], line, approval_seconds)
        self._words, self._activity = Words(), ""

    async def from_the_start(self) -> Reply | Failure:
        listening, relaying = asyncio.create_task(self._listen()), asyncio.create_task(self._approvals.relay())
        tasks = [listening, relaying, *([asyncio.create_task(self._draft())] if self._run.shows_drafts else [])]
        try:
            ending, _ = await asyncio.gather(listening, relaying)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return (ending and _result(ending)) or await self._poll()

    async def again(self) -> Reply | Failure:
        """Without the stream: hermes may still be giving part of it to the reader that died."""
        if self._run.mode == "answer":
            await self._approvals.deny()
            if self._run.text != DENY:
                await self._approvals.tell(settings.NOTICES.approval_denied, "answer after a restart")
            await self._line(Renew(handle={**self._handle, "answered": True}))  # a new handle confirms the answer
        return await self._poll()

    async def _listen(self) -> Status | None:
        """None if the stream did not say how the run ended."""
        try:
            async with aclosing(self._server.events(self._handle["run"])) as events:
                async for event in events:
                    self._approvals.hear(event)
                    match event.event:
                        case "message.delta":
                            self._words.add(event.delta or "")
                        case "tool.started" | "tool.completed":  # only its name, since its arguments may hold secrets
                            self._activity = (event.event == "tool.started" and event.tool) or ""
                            self._words.changed.set()
                        case "run.completed":
                            return Status(status="completed", output=event.output) if event.output else None
                        case "run.failed" | "run.cancelled":
                            return Status(status=event.event.removeprefix("run."))
            return None
        finally:
            self._approvals.hear_no_more()

    async def _draft(self) -> None:
        while await self._words.changed.wait():
            await self._line(Draft(text=self._words.read(), activity=self._activity))
            await asyncio.sleep(DRAFT_EVERY_SECONDS)

    async def _poll(self) -> Reply | Failure:
        """The run goes on through an outage, and through a change of key. The worker cancels this at the deadline."""
        began = time.monotonic()
        while True:
            try:
                if result := await self._look():
                    return result
            except Fault as fault:
                if fault.code == TOO_LARGE:
                    return Failure(fault.code)
            if self._run.last_look:
                return Failure("deadline")
            await asyncio.sleep(BETWEEN_POLLS.after_seconds(time.monotonic() - began))

    async def _look(self) -> Reply | Failure | None:
        if not (status := await self._server.status(self._handle["run"])):
            # hermes keeps runs in memory, but sessions on disk.
            session = await self._server.session(self._handle["session"])
            answer = history.answer_after(session.messages, self._handle["after"])
            return Failure("session_gone") if answer is None else as_reply(answer)
        # A status does not say what is to be approved. It also stays as it is after hermes has stopped waiting.
        if status.status == WAITING and await self._approvals.deny():
            await self._approvals.tell(settings.NOTICES.approval_denied)
        return _result(status)


def _result(status: Status) -> Reply | Failure | None:
    if status.status == "completed":
        return as_reply(status.output)
    return Failure(FAILURES[status.status]) if status.status in FAILURES else None
