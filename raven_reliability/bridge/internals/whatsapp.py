"""WhatsApp: wait for what Raven's Node.js bridge answers to a send. The adapter only logs it."""

import asyncio
import json
import re
import time
from contextlib import suppress
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.adapters import Adapter
from raven_reliability.bridge.internals.hooks import require
from raven_reliability.client import Outcome

TURN_SECONDS = 2  # how long a send waits for the one before it
ANSWER_SECONDS = 90  # after this long, no answer is coming
ERRORS = {
    "Not connected": Outcome("blocked", "not_connected"),
    "rate-overlimit": Outcome("retry", "rate_overlimit"),
    "forbidden|not-authorized|not-acceptable|item-not-found": Outcome("rejected", "refused"),
}


class Whatsapp(Adapter):
    """An error does not say which send it answers. So one goes at a time, even if we have stopped waiting."""

    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        require(channel, "_ws", "_handle_bridge_message")
        self._answer: asyncio.Future[Outcome | None] | None = None
        self._socket, self._asked_at = None, 0.0
        self._handle, channel._handle_bridge_message = channel._handle_bridge_message, self._hear

    def is_connected(self) -> bool:
        return super().is_connected() and self.channel._ws is not None and self.channel._ws.state.name == "OPEN"

    async def send_part(self, place: Place, text: str, file: str | None) -> Outcome | None:
        try:
            async with asyncio.timeout(TURN_SECONDS):
                while owed := self._answer_owed():
                    await asyncio.wait([owed])
        except TimeoutError:
            return Outcome("retry", "busy")
        if not self.is_connected():
            return Outcome("blocked", "not_connected")
        answer = self._answer = asyncio.Future[Outcome | None]()
        self._socket, self._asked_at = self.channel._ws, time.monotonic()
        await self.channel.send(place.chat_id, text)
        return await asyncio.shield(answer)

    def _answer_owed(self) -> asyncio.Future[Outcome | None] | None:
        may_come = self._socket is self.channel._ws and time.monotonic() - self._asked_at < ANSWER_SECONDS
        return self._answer if may_come and self._answer and not self._answer.done() else None

    async def _hear(self, raw: str) -> None:
        with suppress(ValueError):
            frame = json.loads(raw)
            if frame.get("type") in ("sent", "error") and (owed := self._answer_owed()):
                owed.set_result(_explain(str(frame.get("error"))) if frame["type"] == "error" else None)
        await self._handle(raw)


def _explain(error: str) -> Outcome:
    known = (outcome for pattern, outcome in ERRORS.items() if re.search(pattern, error))
    return next(known, Outcome("unknown", "bridge_error"))
