"""Pass on what the sender writes while the turn runs."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from outbox.ids import new_id
from raven_reliability.agents.openclaw.gateway import Busy, Gateway, Rejected
from raven_reliability.agents.openclaw.sending import Sender
from turns.runners.base import Run
from turns.runners.verbs import Line, Renew, Take

MOST_TAKES = 20  # the gateway lists no more waiting messages than that
WATCH = Renew(wait=30)


class Steering:
    """Each take is sent once, under the take's own key. One that the transcript lacks in the end runs as a turn."""

    def __init__(self, run: Run, line: Line, sender: Sender, wake: Callable[[], None]) -> None:
        self._line, self._sender, self._wake, self._steerable = line, sender, wake, run.steerable
        self.keys = list(run.takes)
        self._watching: asyncio.Task[None] | None = None

    async def pass_on(self, gateway: Gateway, session: str, turn_key: str) -> None:
        if self._watching and self._watching.done():
            self._watching.result()
            self._watching = None
            if messages := (await self._line(Take(key=(key := f"{turn_key}-{new_id()}")))).items:
                self.keys.append(key)
                params = {"sessionKey": session, "idempotencyKey": key, "queueMode": "steer"}
                with suppress(Rejected, Busy):
                    await self._sender.send(gateway, params, messages)
        if self._steerable and not self._watching and len(self.keys) < MOST_TAKES:
            self._watching = asyncio.create_task(self._await_message())
            self._watching.add_done_callback(lambda _: self._wake())

    async def unread(self, read: Collection[str]) -> list[str]:
        taken = [await self._line(Take(key=key)) for key in self.keys if key not in read]
        return [message["turn_id"] for took in taken for message in took.items]

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.gather(self._watching, return_exceptions=True)

    async def _await_message(self) -> None:
        while not (await self._line(WATCH)).waiting:
            pass
