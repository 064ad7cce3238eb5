"""Hand messages to the service, in order. While it is away they wait in the ledger, so that no adapter has to."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.ledger import Entry, Ledger

log = logging.getLogger("raven_reliability.bridge")

PATIENCE_SECONDS = 0.5
MOST_WAITING = 1000  # on one adapter. After that the adapter waits, and its platform keeps the rest


class Forwarder:
    """`hand_in` returns once the service has the entry, or has refused it for good."""

    def __init__(self, ledger: Ledger, hand_in: Callable[[Entry], Awaitable[None]]) -> None:
        self._ledger, self._hand_in = ledger, hand_in
        self._queues: dict[str, deque[tuple[Entry, asyncio.Event]]] = defaultdict(deque)
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._behind: set[str] = set()  # adapters whose queue has outlasted our patience
        self.may_send = asyncio.Event()

    async def forward(self, entry: Entry) -> bool:
        """Return once it is safe from a crash. True if the service has it, and False if only the ledger does."""
        adapter, handed_in = entry.place.adapter, self.add(entry)
        if not await _within(0 if adapter in self._behind else PATIENCE_SECONDS, handed_in):
            self._behind.add(adapter)
            if not self._put_aside(entry):
                await handed_in.wait()
        if len(self._queues[adapter]) > MOST_WAITING:
            await handed_in.wait()
        return handed_in.is_set()

    def add(self, entry: Entry) -> asyncio.Event:
        """For an entry that is in the ledger already. The event is set once the service has it."""
        adapter, handed_in = entry.place.adapter, asyncio.Event()
        self._queues[adapter].append((entry, handed_in))
        if adapter not in self._senders:
            self._senders[adapter] = asyncio.create_task(self._send(adapter))
        return handed_in

    async def caught_up(self, place: Place) -> None:
        """Wait until the service has all that has come for this conversation so far."""
        for entry, handed_in in list(self._queues[place.adapter]):
            if entry.place.key == place.key:
                await handed_in.wait()

    @property
    def is_idle(self) -> bool:
        return not self._senders

    def _put_aside(self, entry: Entry) -> bool:
        try:
            if entry not in self._ledger:  # a redelivery would move it behind the messages that followed it
                self._ledger.write(entry)
        except OSError as error:
            log.warning("A message cannot be put aside (%s).", error.strerror)
            return False
        return True

    async def _send(self, adapter: str) -> None:
        await self.may_send.wait()
        queue = self._queues[adapter]
        while queue:
            entry, handed_in = queue[0]
            try:
                await self._hand_in(entry)
                self._ledger.remove(entry)
            except Exception as error:
                log.warning("A message on %s could not be handed in (%s).", adapter, type(error).__name__)
                self._put_aside(entry)  # the next start tries again
            queue.popleft()
            handed_in.set()
        del self._senders[adapter]
        self._behind.discard(adapter)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    try:
        return await asyncio.wait_for(event.wait(), seconds)
    except TimeoutError:
        return event.is_set()
