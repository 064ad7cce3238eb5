"""Relay a run's requests for approval.

They have no ids: a decision goes to the oldest that is pending, and hermes drops one in silence when its time is up.
So a yes is passed on only while the run's unbroken stream shows that its request is the only one. Any doubt is a no.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from django.conf import settings

from outbox.ids import new_id
from raven_reliability.agents.hermes.wire import WAITING, Event, Fault, Server
from turns.runners.approvals import ALLOW, DENY, approval_question
from turns.runners.questions import ask_and_wait
from turns.runners.verbs import Line, Notify

REQUEST = "approval.request"
SPARE_SECONDS = 10  # before hermes's own limit, or a quarter of that if it is short


@dataclass(repr=False)
class Request:
    event: Event
    seen_at: float = field(default_factory=time.monotonic)
    doubted: asyncio.Event = field(default_factory=asyncio.Event)


class Approvals:
    def __init__(self, server: Server, run_id: str, line: Line, limit_seconds: float) -> None:
        self._server, self._run_id, self._line = server, run_id, line
        self._limit, self._spare = limit_seconds, min(SPARE_SECONDS, limit_seconds / 4)
        self._requests: asyncio.Queue[Request | None] = asyncio.Queue()
        self._pending: Request | None = None  # the stream's latest event, if that is a request
        self._lost_count = False  # hermes may hold a request that we take for settled

    def hear(self, event: Event) -> None:
        """Give it every event. Whatever follows a request may mean that hermes has stopped waiting for it."""
        if self._pending:
            self._pending.doubted.set()
            self._lost_count |= event.event == REQUEST
        self._pending = Request(event) if event.event == REQUEST else None
        if self._pending:
            self._requests.put_nowait(self._pending)

    def hear_no_more(self) -> None:
        self.hear(Event())
        self._requests.put_nowait(None)

    async def relay(self) -> None:
        """Returns once the stream is over, and each of its requests is settled."""
        while request := await self._requests.get():
            await self._settle(request)

    async def deny(self) -> bool:
        """Whether a request was pending. A denial that fails is as good as given, since hermes then gives its own."""
        try:
            return await self._server.decide(self._run_id, "deny")
        except Fault:
            self._lost_count = True
            return False

    async def tell(self, notice: str, key: str = "") -> None:
        await self._line(Notify(key=key or new_id(), text=notice))

    async def _settle(self, request: Request) -> None:
        try:
            answer = await self._ask(request)
        except TimeoutError:
            await self.tell(settings.NOTICES.approval_expired)
            # hermes may ask again as soon as it is denied. A yes that is a moment late must not meet that question.
            with suppress(TimeoutError):
                await asyncio.wait_for(request.doubted.wait(), self._spare / 2)
            await self._refuse(request)
            return
        if answer == ALLOW and await self._is_surely_pending(request):
            await self._grant()
            return
        await self._refuse(request)
        if answer != DENY:
            await self.tell(settings.NOTICES.approval_denied)

    async def _ask(self, request: Request) -> str | None:
        """None if the request came into doubt first."""
        event, seconds = request.event, self._limit - self._spare - (time.monotonic() - request.seen_at)
        # The question's own limit is for when this worker has died.
        question = approval_question(event.command or "", event.description or "", seconds + self._spare / 2)
        if not question or seconds <= 0 or self._in_doubt(request):
            return None
        async with asyncio.timeout(seconds):
            asking = asyncio.create_task(ask_and_wait(self._line, new_id(), question))
            doubting = asyncio.create_task(request.doubted.wait())
            try:
                await asyncio.wait([asking, doubting], return_when=asyncio.FIRST_COMPLETED)
                return asking.result() if asking.done() else None
            finally:
                asking.cancel()
                doubting.cancel()
                await asyncio.wait([asking, doubting])

    async def _is_surely_pending(self, request: Request) -> bool:
        """The stream may have stalled, or we may have been frozen, so hermes's own record and clock must agree."""
        try:
            status = await self._server.status(self._run_id)
        except Fault:
            return False
        if not status or status.status != WAITING or self._in_doubt(request):
            return False
        age = time.monotonic() - request.seen_at
        if asked_at := request.event.timestamp:
            if (status.updated_at or asked_at) > asked_at + 1:  # it is waiting for a later request
                return False
            age = max(age, (status.answered_at or asked_at) - asked_at)
        return age < self._limit - self._spare / 2

    def _in_doubt(self, request: Request) -> bool:
        return self._lost_count or request.doubted.is_set()

    async def _grant(self) -> None:
        """Never twice: if the first arrived, a second would go to the next request."""
        self._pending = None
        try:
            granted = await asyncio.wait_for(self._server.decide(self._run_id, "once"), self._spare / 2)
        except (Fault, TimeoutError):
            self._lost_count = True
            await self.tell(settings.NOTICES.approval_unconfirmed)
        else:
            if not granted:
                await self.tell(settings.NOTICES.approval_denied)

    async def _refuse(self, request: Request) -> None:
        if self._pending is request:
            self._pending = None
        await self.deny()
