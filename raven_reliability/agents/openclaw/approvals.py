"""Ask the sender about the session's approvals, one at a time, and give the gateway each decision by its id."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.conf import settings

from raven_reliability.agents.openclaw.gateway import Gateway, Rejected
from raven_reliability.agents.openclaw.wire import Approval, Resolved, Subscribed
from turns.runners.approvals import ALLOW, approval_question
from turns.runners.base import Run
from turns.runners.questions import ask_and_wait
from turns.runners.verbs import Line, Notify, Renew


class Approvals:
    """The connection stays open meanwhile, since the gateway denies any request that nobody is there to see."""

    def __init__(self, run: Run, line: Line, wake: Callable[[], None]) -> None:
        self._line, self._wake = line, wake
        # The handle was committed with the question, so it names the very request that the sender has answered.
        self._earlier = (run.handle["asked"], run.text) if run.mode == "answer" else None
        self._asked: dict[str, str] = {}
        self._asking: asyncio.Task[str | None] | None = None

    async def pass_on_earlier_answer(self, gateway: Gateway, handle: dict[str, Any]) -> None:
        """One that came while the service was down. After a crash in here, it is passed on again, to no effect."""
        if self._earlier:
            await self._resolve(gateway, *self._earlier)
            await self._line(Renew(handle=handle))
            self._earlier = None

    async def relay(self, gateway: Gateway, listed: Subscribed, handle: dict[str, Any]) -> bool:
        """Returns whether a question is open."""
        pending = {approval.id: approval for approval in listed.approvals if approval.status == "pending"}
        if self._asking and (self._asking.done() or self._asked["id"] not in pending):
            await self.finish(gateway)
            pending.pop(self._asked["id"], None)
        for approval in sorted(pending.values(), key=lambda approval: approval.expires_at_ms):
            if not self._asking:
                await self._ask(gateway, approval, max((approval.expires_at_ms - listed.now_ms) / 1000, 1), handle)
        return bool(self._asking)

    async def _ask(self, gateway: Gateway, approval: Approval, seconds: float, handle: dict[str, Any]) -> None:
        self._asked = {"id": approval.id, "kind": approval.kind}
        if question := approval_question(*_described(approval), seconds):
            question = replace(question, handle=handle | {"asked": self._asked})
            self._asking = asyncio.create_task(ask_and_wait(self._line, approval.id, question))
            self._asking.add_done_callback(lambda _: self._wake())
        else:
            await self._line(Notify(key=f"denied {approval.id}", text=settings.NOTICES.approval_denied))
            await self._resolve(gateway, self._asked, None)

    async def finish(self, gateway: Gateway) -> None:
        """Pass on the answer, or withdraw the question."""
        if self._asking and self._asking.done():
            await self._resolve(gateway, self._asked, self._asking.result())
        elif self._asking:
            await self.close()
            await self._say_closed(self._asked)
        self._asking = None

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.gather(self._asking, return_exceptions=True)

    async def _resolve(self, gateway: Gateway, asked: dict[str, str], answer: str | None) -> None:
        """The first decision stands, wherever it was made."""
        decision, wanted = ("allow-once", "allowed") if answer == ALLOW else ("deny", "denied")
        try:
            status = (await gateway.call("approval.resolve", asked | {"decision": decision}, Resolved)).status
        except Rejected:
            status = None
        if answer is not None and status != wanted:
            await self._say_closed(asked)

    async def _say_closed(self, asked: dict[str, str]) -> None:
        await self._line(Notify(key=f"closed {asked['id']}", text=settings.NOTICES.approval_closed))


def _described(approval: Approval) -> tuple[str, str]:
    """What would be done, and the remarks on it. A plugin's request has a title in place of a command."""
    request = [approval.command, approval.title, approval.detail]
    remarks = [approval.description, approval.warning, approval.node and f"node: {approval.node}"]
    return "\n".join(filter(None, request)), "\n".join(filter(None, remarks))
