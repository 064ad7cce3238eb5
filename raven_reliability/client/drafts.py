"""Send a job's latest draft in the background, however often it changes. Losing one is harmless."""

import asyncio
from collections.abc import Generator
from contextlib import suppress

from raven_reliability.client.lease import Lease, LeaseLost
from raven_reliability.client.wire import Refused

EVERY_SECONDS = 0.5  # the service stores one a second
SHOWN_LENGTH = 32_000  # of a text's end. The service marks the cut if it is given more
ACTIVITY_LENGTH = 200


class Done:
    """There is nothing to wait for, but a job's other methods are awaited, so this may be too."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Drafts:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._unsent: dict[str, str] = {}
        self._changed, self._has_words = asyncio.Event(), asyncio.Event()

    def put(self, text: str | None, activity: str | None) -> None:
        if text is not None:
            self._unsent["text"] = str(text)
        if activity is not None:
            self._unsent["activity"] = str(activity)[:ACTIVITY_LENGTH]
        if text:
            self._has_words.set()
        if self._unsent:
            self._changed.set()

    async def keep_sending(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            draft, self._unsent = self._unsent, {}
            had_words = self._has_words.is_set()
            with suppress(Refused, LeaseLost):
                await self._lease.post("draft", {name: words[-SHOWN_LENGTH - 1 :] for name, words in draft.items()})
            with suppress(TimeoutError):  # the first words do not wait behind an activity
                async with asyncio.timeout(EVERY_SECONDS):
                    await (asyncio.Event() if had_words else self._has_words).wait()
