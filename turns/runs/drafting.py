"""Store a run's first draft at once, and its latest about once a second after that, however many it sends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from outbox.base.errors import Refused
from outbox.db.outages import OUTAGE
from turns.runners.verbs import Draft

log = logging.getLogger("raven_reliability.drafts")

EVERY_SECONDS = 1
MOST_A_SECOND = 100  # of all runs together. With more streams than that, each is stored less often


class Drafts:
    """For one event loop."""

    def __init__(self, store: Callable[[str, Draft], Awaitable[object]]) -> None:
        self._store = store
        self._unstored: dict[str, Draft] = {}
        self._writers: dict[str, asyncio.Task[None]] = {}
        self._has_words: dict[str, asyncio.Event] = {}

    def __contains__(self, lease_id: str) -> bool:
        """Whether it has sent a draft lately, which was not refused."""
        return lease_id in self._writers

    def put(self, lease_id: str, draft: Draft, *, stored: bool = False) -> None:
        """With `stored`, the caller has stored this one itself."""
        if not stored:
            earlier = self._unstored.get(lease_id)
            self._unstored[lease_id] = (
                earlier.model_copy(update=draft.model_dump(exclude_none=True)) if earlier else draft
            )
        if lease_id not in self._writers:
            self._has_words[lease_id] = asyncio.Event()
            self._writers[lease_id] = asyncio.create_task(self._write(lease_id, draft if stored else None))
        if draft.text:
            self._has_words[lease_id].set()

    def forget(self, lease_id: str) -> None:
        self._unstored.pop(lease_id, None)
        self._has_words.pop(lease_id, None)
        if writer := self._writers.pop(lease_id, None):
            writer.cancel()

    async def _write(self, lease_id: str, last: Draft | None) -> None:
        has_words, stored_words = self._has_words[lease_id], False
        try:
            while True:
                if last:
                    stored_words |= bool(last.text)
                    await self._rest(asyncio.Event() if stored_words else has_words)
                if not (last := self._unstored.pop(lease_id, None)):
                    break
                await self._store(lease_id, last)
        except (Refused, *OUTAGE):
            pass  # losing a draft is harmless
        except Exception:
            log.exception("draft.failed")
        self.forget(lease_id)

    async def _rest(self, cut_short: asyncio.Event) -> None:
        """The first words do not wait behind an activity."""
        with suppress(TimeoutError):
            async with asyncio.timeout(max(EVERY_SECONDS, len(self._writers) / MOST_A_SECOND)):
                await cut_short.wait()
        cut_short.clear()
