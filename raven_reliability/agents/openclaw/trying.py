"""Run the test prompt in a session of its own. Only the run's last event says why it failed."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from outbox.base.section import Finding
from outbox.ids import new_id
from raven_reliability.agents.openclaw.gateway import CLOSED, Address, Fault
from raven_reliability.agents.openclaw.transcript import OURS
from raven_reliability.agents.openclaw.wire import Event, Subscribed
from turns.runners.trial import PROMPT
from turns.runners.wire import Wire


async def try_out(address: Address) -> Finding:
    session, endings = f"{OURS}trial-{new_id()}", asyncio.Queue[Finding]()

    async def hear(name: str, payload: Any) -> None:
        if name == CLOSED:
            endings.put_nowait(Finding(False, "the gateway hung up"))
        elif name == "chat":
            event = Event.model_validate(payload)
            if event.session_key == session and event.state in ("final", "error", "aborted"):
                endings.put_nowait(Finding(event.state == "final", json.dumps(payload, ensure_ascii=False, indent=2)))

    async with address.connect(hear) as gateway:
        subscription = {"key": session, "includeApprovals": True}
        session = (await gateway.call("sessions.messages.subscribe", subscription, Subscribed)).key
        params = {"sessionKey": session, "idempotencyKey": f"{OURS}{new_id()}", "message": PROMPT}
        await gateway.call("chat.send", params, Wire)
        try:
            return await endings.get()
        except asyncio.CancelledError:
            with suppress(Fault):
                await gateway.call("sessions.abort", {"key": session}, Wire)
            raise
