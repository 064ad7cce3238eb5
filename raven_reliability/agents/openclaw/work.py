"""Submit a turn, or find it again, and follow it to its end.

The handle holds the `session`, our `key` and the gateway's `boot`. Until the message is known to be accepted, it also
holds the gateway's uptime when it was `sent`. A question adds the approval that it has `asked` about.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any

from outbox.base.backoff import Backoff
from outbox.ids import new_id
from raven_reliability.agents.openclaw import answers, transcript
from raven_reliability.agents.openclaw.approvals import Approvals
from raven_reliability.agents.openclaw.gateway import (
    CLOSED,
    Address,
    Busy,
    Fault,
    Gateway,
    LockedOut,
    Rejected,
    Unavailable,
)
from raven_reliability.agents.openclaw.sending import Sender
from raven_reliability.agents.openclaw.steering import Steering
from raven_reliability.agents.openclaw.transcript import OURS, TOO_LARGE
from raven_reliability.agents.openclaw.wire import Event, Subscribed
from turns.runners.base import Failure, Interrupted, NotSent, Result, Run
from turns.runners.verbs import Draft, Hold, Line, Renew, Start

BETWEEN_CONNECTIONS = Backoff(0.5, 5)
BETWEEN_LOOKS = Backoff(1, 10)  # an event brings a look forward, but the state may lag a moment behind it
WINDS_UP_WITHIN_MS = 15_000  # a session shows as idle before the gateway has added the answer's files to it
KEY_KEPT_MS = 240_000  # the gateway knows a repeated key for five minutes
RESUMES_WITHIN_MS = 120_000  # of the gateway's start


class Work:
    """What one lease does about a turn."""

    def __init__(self, address: Address, run: Run, line: Line, sender: Sender) -> None:
        self._address, self._run, self._line, self._sender = address, run, line, sender
        self._handle = _without(run.handle or {}, "asked")
        self._session: str = self._handle.get("session", f"{OURS}{run.session}")
        self._woken, self._woken_at = asyncio.Event(), time.monotonic()
        self._steering = Steering(run, line, sender, self._wake)
        self._approvals = Approvals(run, line, self._wake)

    async def do(self) -> Result:
        try:
            return await self._through_outages()
        finally:
            await self._steering.close()
            await self._approvals.close()

    async def _through_outages(self) -> Result:
        """A look that fails says nothing of the run, which goes on. The worker cancels this at the deadline."""
        began = time.monotonic()
        while True:
            try:
                async with self._address.connect(self._hear) as gateway:
                    return await self._attend(gateway)
            except Fault as fault:
                if isinstance(fault, LockedOut):
                    await self._line(Hold(code=fault.code))
                if not self._handle and isinstance(fault, Unavailable):
                    return NotSent(fault.code, fault.retry_after)
                if not self._handle or fault.code == TOO_LARGE:
                    return Failure(fault.code)
                if self._run.last_look:
                    return Failure("deadline")
                await asyncio.sleep(BETWEEN_CONNECTIONS.after_seconds(time.monotonic() - began))

    async def _attend(self, gateway: Gateway) -> Result:
        self._session = (await self._subscribe(gateway)).key
        if not self._handle:
            return await self._submit(gateway)
        return await (self._confirm(gateway) if "sent" in self._handle else self._follow(gateway))

    async def _submit(self, gateway: Gateway) -> Result:
        state, hello = await transcript.glance(gateway, self._session), gateway.hello
        # Such as a turn that was stopped, and is still winding down. Our message would join it.
        if state.active or (state.unfinished and hello.uptime_ms < RESUMES_WITHIN_MS):
            return NotSent("agent_busy")
        handle = {"session": self._session, "key": f"{OURS}{new_id()}", "boot": hello.boot, "sent": hello.uptime_ms}
        await self._line(Start(handle=handle))  # first, so that a crash leaves something to look for
        self._handle = handle
        return await self._send(gateway)

    async def _confirm(self, gateway: Gateway) -> Result:
        """We do not know whether the message arrived."""
        if await self._has_arrived(gateway):
            return await self._accept(gateway)
        if self._run.last_look:
            return Failure("deadline")
        hello = gateway.hello
        if hello.boot and hello.boot == self._handle["boot"] and hello.uptime_ms < self._handle["sent"] + KEY_KEPT_MS:
            return await self._send(gateway)  # should the first one still turn up, the gateway runs only one
        return Interrupted("send_unconfirmed")

    async def _send(self, gateway: Gateway) -> Result:
        params = {"sessionKey": self._session, "idempotencyKey": self._handle["key"], "queueMode": "followup"}
        try:
            await self._sender.send(gateway, params, self._run.messages)
        except Rejected as fault:
            return Failure(fault.code)
        except Busy as fault:
            if not await self._has_arrived(gateway):
                return NotSent(fault.code, fault.retry_after)
        return await self._accept(gateway)

    async def _has_arrived(self, gateway: Gateway) -> bool:
        seen = await transcript.trace(gateway, self._session, key := self._handle["key"])
        return seen.found or key in seen.state.runs or await transcript.has_ended(gateway, key)

    async def _accept(self, gateway: Gateway) -> Result:
        self._handle = _without(self._handle, "sent")
        await self._line(Renew(handle=self._handle))
        return await self._follow(gateway)

    async def _follow(self, gateway: Gateway) -> Result:
        await self._approvals.pass_on_earlier_answer(gateway, self._handle)
        state = await transcript.glance(gateway, self._session)
        if state.draft:
            await self._line(Draft(text=state.draft))
        while state.unfinished or not (result := await self._ending(gateway)):
            if self._run.last_look:
                return Failure("deadline")
            asking = await self._approvals.relay(gateway, await self._subscribe(gateway), self._handle)
            if state.active and not asking:
                await self._steering.pass_on(gateway, self._session, self._handle["key"])
            with suppress(TimeoutError):
                async with asyncio.timeout(BETWEEN_LOOKS.after_seconds(time.monotonic() - self._woken_at)):
                    await self._woken.wait()
            self._woken.clear()
            state = await transcript.glance(gateway, self._session)
        return result

    async def _ending(self, gateway: Gateway) -> Result | None:
        if gateway.hello.boot == self._handle["boot"]:
            for key in (self._handle["key"], *self._steering.keys):
                await transcript.has_ended(gateway, key, WINDS_UP_WITHIN_MS)
        seen = await transcript.trace(gateway, self._session, self._handle["key"], self._steering.keys)
        if seen.state.unfinished:
            return None
        await self._approvals.finish(gateway)
        unread = await self._steering.unread(seen.read)
        if seen.found:
            return await answers.ending(gateway, seen, self._line, unread)
        failed = await transcript.has_ended(gateway, self._handle["key"])
        return Failure("agent_failed" if failed else "session_gone", unread)

    async def _subscribe(self, gateway: Gateway) -> Subscribed:
        """Harmless to repeat, and the way to list a session's approvals."""
        params = {"key": self._session, "includeApprovals": True}
        return await gateway.call("sessions.messages.subscribe", params, Subscribed)

    async def _hear(self, name: str, payload: Any) -> None:
        """Events only draw the draft and bring a look forward, so none that is lost can change the ending."""
        if name == CLOSED:
            self._wake()
        if name not in ("chat", "agent", "session.approval"):
            return
        if (event := Event.model_validate(payload)).session_key != self._session:
            return
        if event.state == "delta" and event.message:
            await self._line(Draft(text=event.message.text))
        elif event.stream in ("tool", "item") and event.tool and event.phase in ("start", "end", "result"):
            await self._line(Draft(activity=str(event.tool) if event.phase == "start" else ""))
        elif name == "session.approval" or event.state in ("final", "error", "aborted"):
            self._wake()

    def _wake(self) -> None:
        self._woken_at = time.monotonic()
        self._woken.set()


def _without(handle: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in handle.items() if key != name}
