"""Our own user id, which tells a mention of us from any other. Each process asks Slack once."""

import asyncio
import threading
import time
from contextlib import suppress

from aiohttp import ClientError

from outbox.base.http import open_session
from outbox.base.secret import Secret
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.slack.api import Api, Bot

ASK_SECONDS = 1.5  # of the 3 in which an event must be acknowledged
ASK_AGAIN_SECONDS = 2


class Identity:
    def __init__(self) -> None:
        self._bot: Bot | None = None
        self._lock = threading.Lock()
        self._next_ask_at = 0.0

    async def get(self, api: Api) -> Bot:
        self._bot = self._bot or await api.identify()
        return self._bot

    def get_blocking(self, url: str, token: Secret) -> Bot:
        """For the web process. It has no ids while Slack does not answer."""

        async def ask() -> None:
            async with open_session() as http, asyncio.timeout(ASK_SECONDS):
                await self.get(Api(http, url, token))

        with self._lock:
            if not self._bot and time.monotonic() >= self._next_ask_at:
                with suppress(Refusal, ClientError, OSError):
                    asyncio.run(ask())
                self._next_ask_at = time.monotonic() + ASK_AGAIN_SECONDS
        return self._bot or Bot()
