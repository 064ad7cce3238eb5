"""Discord, by its gateway and its REST API."""

import asyncio
import re
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

from aiohttp import ClientSession
from django.conf import settings

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Ask, Delay, Finding, HttpUrl
from outbox.transport import AfterUnknown, Outcome, Outgoing
from raven_reliability.channels.answers import UNREADABLE_CONTEXT
from raven_reliability.channels.chat import ChatTransport, Download, Inlet
from raven_reliability.channels.discord import downloading, examining, gathering
from raven_reliability.channels.discord.api import Api
from raven_reliability.channels.discord.buckets import Buckets
from raven_reliability.channels.discord.catching_up import KNOWN_FOR_SECONDS, MOST_KNOWN
from raven_reliability.channels.discord.causes import CAUSES
from raven_reliability.channels.discord.directory import Directory
from raven_reliability.channels.discord.events import Reader
from raven_reliability.channels.discord.listening import Listening
from raven_reliability.channels.discord.places import ID, Place
from raven_reliability.channels.discord.posting import Posting
from raven_reliability.channels.discord.rendering import LONGEST_MESSAGE
from raven_reliability.channels.markdown_splitting import utf16_units
from raven_reliability.channels.pacing import Rate
from turns.intake.incoming import About, Wanted

SENDS = Rate("all", 25, 1, burst=10)  # of the 50 calls a second that a bot may make. The rest is left for reads
RECEIPT = re.compile("[0-9]{17,20}")


class Discord(ChatTransport):
    """A Discord bot."""

    bot_token: Annotated[Secret, Ask("The bot's token, from the Bot page of Discord's Developer Portal")]
    api_url: HttpUrl = "https://discord.com/api/v10"
    placeholder_after_seconds: Delay | None = 8

    causes: ClassVar[Causes] = CAUSES + ChatTransport.causes
    edits: ClassVar[bool] = True
    has_buttons: ClassVar[bool] = True
    draft_every_seconds: ClassVar[float] = 2
    chunk_limit: ClassVar[int] = LONGEST_MESSAGE

    _bot: str = ""

    @property
    def unknown_policy(self) -> AfterUnknown:
        return "look"

    @cached_property
    def buckets(self) -> Buckets:
        return Buckets()

    @staticmethod
    def measure(text: str) -> int:
        return utf16_units(text)

    def public_receipt(self, receipt: Any) -> str:
        return receipt if isinstance(receipt, str) and RECEIPT.fullmatch(receipt) else ""

    def can_fetch(self, url: str) -> bool:
        return bool(downloading.FILE.fullmatch(url))

    def download(self, url: str, http: ClientSession) -> AbstractAsyncContextManager[Download]:
        return downloading.download(self._api(http), url)

    async def examine(self, http: ClientSession) -> list[Finding]:
        senders = [*self.allow_from, *self.moderators, *self.context_from]
        return await examining.examine(self._api(http), senders, self.fault)

    async def call_platform(self, message: Outgoing, http: ClientSession) -> Outcome:
        posting = self._posting(message, http)
        return await self.pacer.send(message, [SENDS], posting.send) if posting else UNREADABLE_CONTEXT

    async def find(self, message: Outgoing, http: ClientSession) -> Outcome | None:
        return await posting.find() if (posting := self._posting(message, http)) else None  # and `send` rejects it

    async def check_account(self, http: ClientSession) -> None:
        self._bot = (await self._api(http).one("GET /users/@me"))["id"]

    async def gather(self, wanted: Wanted, http: ClientSession) -> About:
        return await gathering.gather(self, self._api(http), await self._identify(http), wanted)

    async def hear(self, inlet: Inlet, http: ClientSession) -> None:
        async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS):
            bot = await self._identify(http)
        directory = Directory(api := self._api(http), bot)
        directory.note_known(known := await inlet.known_conversations(KNOWN_FOR_SECONDS, MOST_KNOWN))
        people = [one for one in dict.fromkeys([*self.moderators, *self.allow_from]) if re.fullmatch(ID, one)]
        reader = Reader(inlet.channel, bot, self.allows, directory)
        await Listening(inlet, api, reader, people, {one.conversation for one in known}).run()

    async def _identify(self, http: ClientSession) -> str:
        """Our own user id. Each process asks once."""
        if not self._bot:
            await self.check_account(http)
        return self._bot

    def _api(self, http: ClientSession) -> Api:
        return Api(http, self.api_url, self.bot_token, self.buckets)

    def _posting(self, message: Outgoing, http: ClientSession) -> Posting | None:
        try:
            return Posting(message, Place.of(message), self._api(http), partial(self._identify, http))
        except ValueError:
            return None
