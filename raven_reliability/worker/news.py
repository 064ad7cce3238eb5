"""Let runs wait for their senders' next messages. One query looks for all of them."""

import asyncio
import time
from concurrent.futures import Future

from turns.runs.steering import with_news

LOOK_EVERY_SECONDS = 0.2


class News:
    def __init__(self) -> None:
        self._waiting: dict[Future[None], str] = {}
        self._looked_at = 0.0

    async def wait(self, lease_id: str, seconds: float) -> None:
        """For the I/O thread."""
        news: Future[None] = Future()
        news.set_running_or_notify_cancel()  # so that only `look` can end it
        self._waiting[news] = lease_id
        try:
            await asyncio.wait([asyncio.wrap_future(news)], timeout=seconds)
        finally:
            del self._waiting[news]

    def look(self) -> None:
        """For the loop's thread."""
        if (waiting := self._waiting.copy()) and time.monotonic() - self._looked_at >= LOOK_EVERY_SECONDS:
            self._looked_at = time.monotonic()
            found = set(with_news(set(waiting.values())))
            for news, lease_id in waiting.items():
                if lease_id in found and not news.done():
                    news.set_result(None)
