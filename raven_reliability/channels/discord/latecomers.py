"""A bot cannot list its direct chats, so a catch-up can miss one. That chat is read when its person next writes."""

import asyncio
from contextlib import suppress

from aiohttp import ClientError

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.discord.api import Api
from raven_reliability.channels.discord.catching_up import read_history
from raven_reliability.channels.discord.cursor import Gap
from raven_reliability.channels.discord.directory import ASK_SECONDS
from raven_reliability.channels.discord.events import Reader
from raven_reliability.channels.discord.places import Place
from turns.intake.incoming import Heard


class Latecomers:
    def __init__(self, api: Api, reader: Reader, known: set[str]) -> None:
        self.api, self.reader, self._known = api, reader, known

    async def missed_before(self, message: Heard, gaps: list[Gap]) -> list[Heard]:
        """Only what lies in a gap: the rest was heard, and may have been ignored as a stranger's."""
        if not (gaps and message.direct) or message.click or message.change or message.conversation in self._known:
            return []
        self._known.add(message.conversation)  # once only, or the missed ones could run after later ones
        with suppress(Refusal, ClientError, OSError):  # the message itself must not wait for this
            async with asyncio.timeout(ASK_SECONDS):
                page = await self.api.page(message.conversation, before=message.message_id)
            missed = [post for post in page if any(gap.after < int(post["id"]) < gap.until for gap in gaps)]
            return (await read_history(self.reader, Place(channel=message.conversation), missed))[0]
        return []
