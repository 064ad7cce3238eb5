"""The messages that a job takes in mid-run, and which of them its handler has got."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

from raven_reliability.client.connection import POLL_SECONDS
from raven_reliability.client.lease import Lease, LeaseLost
from raven_reliability.client.messages import Taken

PATIENCE_SECONDS = 2  # beyond its `wait`. A handler that looks between its steps must get on while the service is down
REST_SECONDS = 0.2  # a heartbeat can return early for a message that does not fit into the run


class Inbox:
    def __init__(self, lease: Lease, *, steerable: bool) -> None:
        self._lease, self._steerable, self._closed = lease, steerable, False
        self.earlier = Taken()  # from before the run was resumed, until the handler has got them again
        self.turn_ids: list[str] = []  # of all that the run is known to have taken
        # It outlives a call that is cancelled, since the service may have merged the messages already.
        self._taking: asyncio.Task[Taken] | None = None

    async def recall(self, keys: Sequence[str]) -> None:
        takes = [await self._fetch(key) for key in keys]
        messages = [message for taken in takes for message in taken]
        self.earlier = Taken(messages, "\n".join(taken.prompt for taken in takes), again=True)

    async def take(self, wait: float, *, patient: bool = False) -> Taken:
        if self.earlier:
            earlier, self.earlier = self.earlier, Taken()
            return earlier
        if not self._steerable:
            await asyncio.sleep(wait)
            return Taken()
        until = time.monotonic() + wait
        with suppress(TimeoutError):
            async with asyncio.timeout(None if patient else wait + PATIENCE_SECONDS):
                while True:
                    if (self._taking or not wait or await self._has_news(until)) and (taken := await self._take()):
                        return taken
                    await asyncio.sleep(min(REST_SECONDS, until - time.monotonic()))
                    if time.monotonic() >= until:
                        break
        return Taken()

    async def close(self) -> list[str]:
        """The turn ids that the handler never got. If they cannot be learnt, raises `LeaseLost`."""
        self._closed = True
        return [message["turn_id"] for message in await self._taking] if self._taking else []

    async def abandon(self) -> None:
        self._closed = True
        if self._taking:
            self._taking.cancel()
            await asyncio.gather(self._taking, return_exceptions=True)

    async def _has_news(self, until: float) -> bool:
        seconds = min(max(until - time.monotonic(), 0), POLL_SECONDS)
        return bool((await self._lease.post("heartbeat", {"wait": seconds}))["waiting"])

    async def _take(self) -> Taken:
        if not (self._closed or self._taking):
            self._taking = asyncio.create_task(self._fetch(uuid.uuid4().hex))
        if taking := self._taking:
            await asyncio.wait([taking])
        if self._closed or not taking:  # a task that the handler has left behind must not get what is named as unread
            raise LeaseLost
        taken = taking.result()
        if self._taking is not taking:  # another of the handler's tasks has got these
            return Taken()
        self._taking = None
        return taken

    async def _fetch(self, key: str) -> Taken:
        answer = await self._lease.post("take", {"key": key})
        self.turn_ids += [message["turn_id"] for message in answer["items"]]
        return Taken(answer["items"], answer["prompt"])
