"""Gather the small calls that are made at the same moment, so that one request carries them all."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

PATHS = re.compile(r"/turns|/leases/\w+/(start|heartbeat|emit|end-step|complete|fail)|/attempts/\w+/(start|result)")
MOST_CALLS, MOST_BYTES_EACH = 250, 16_000  # so that a batch fits in a request
GATHER_SECONDS = 0.01  # at most, and only while an earlier request is under way

Answer = dict[str, Any]  # its `status` and `body`


class _Call(NamedTuple):
    path: str
    data: bytes
    answered: asyncio.Future[Answer | None]


def can_carry(path: str, data: bytes) -> bool:
    return len(data) <= MOST_BYTES_EACH and PATHS.fullmatch(path) is not None


class Batches:
    """`post` makes one try at a batch, and gives no answers if that fails."""

    def __init__(self, post: Callable[[bytes], Awaitable[list[Answer]]]) -> None:
        self._post = post
        self._gathering: list[_Call] = []
        self._senders: set[asyncio.Task[None]] = set()
        self._requests, self._one_ended = 0, asyncio.Event()

    async def join(self, path: str, data: bytes) -> Answer | None:
        """None if the call must be made by itself: it had no company, or its batch was not answered."""
        if len(self._gathering) >= MOST_CALLS:
            self._gathering = []
        self._gathering.append(call := _Call(path, data, asyncio.get_running_loop().create_future()))
        if len(self._gathering) == 1:  # only now, since an eager task would find nothing to send
            self._senders.add(sender := asyncio.create_task(self._send(self._gathering)))
            sender.add_done_callback(self._senders.discard)
        return await call.answered

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Later calls gather behind this request."""
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self._one_ended.set()

    async def close(self) -> None:
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)

    async def _send(self, calls: list[_Call]) -> None:
        answers: list[Answer] = []
        try:
            if self._requests and len(calls) < MOST_CALLS:
                self._one_ended.clear()
                timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._one_ended.set)
                await self._one_ended.wait()
                timer.cancel()
            self._gathering = [] if self._gathering is calls else self._gathering
            calls = [call for call in calls if not call.answered.cancelled()]
            if len(calls) > 1:
                items = [b'{"path":%b,"body":%b}' % (json.dumps(call.path).encode(), call.data) for call in calls]
                with self.under_way():
                    answers = await self._post(b'{"calls":[%b]}' % b",".join(items))
        finally:
            for place, call in enumerate(calls):
                if not call.answered.done():
                    call.answered.set_result(answers[place] if answers else None)
