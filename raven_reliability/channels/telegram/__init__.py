"""A Telegram bot, by long polling."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

from aiohttp import ClientSession

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Ask, Delay, Finding, HttpUrl
from outbox.transport import ORDERED, AfterUnknown, MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, UNREADABLE_CONTEXT
from raven_reliability.channels.chat import ChatTransport, Download, Inlet
from raven_reliability.channels.pacing import Rate
from raven_reliability.channels.telegram import calls, files, menu, polling, rendering
from raven_reliability.channels.telegram.api import Bot
from raven_reliability.channels.telegram.causes import CAUSES
from raven_reliability.channels.telegram.examining import examine_bot
from raven_reliability.channels.telegram.places import Place
from raven_reliability.channels.telegram.progress import TYPING_EVERY_SECONDS, Progress
from raven_reliability.channels.telegram.updates import Reader

TOKEN = re.compile(r"[\w:.-]+", re.ASCII)  # it becomes part of a URL's path

# Telegram allows 1 message a second in a chat, 20 a minute in a group and 30 a second in all, bursts included.
ALL = Rate("all", 25, 1, burst=5)
DRAFTS = Rate("drafts", 15, 1, burst=5)
TYPING = Rate("typing", 20, 1, burst=10)
REACTIONS_AND_BUTTONS = Rate("reactions and buttons", 20, 1, burst=10)


class Telegram(ChatTransport):
    """A Telegram bot."""

    bot_token: Annotated[Secret, Ask("The bot's token, which @BotFather gives for /newbot")]
    api_url: HttpUrl = "https://api.telegram.org"
    placeholder_after_seconds: Delay | None = 1

    causes: ClassVar[Causes] = CAUSES + ChatTransport.causes
    chunk_limit: ClassVar[int] = rendering.MAX_UNITS
    # A placeholder whose id was lost could never be found again, so all progress is of the kinds that fade.
    progress_repeat_seconds: ClassVar[float | None] = TYPING_EVERY_SECONDS
    draft_every_seconds: ClassVar[float] = 1.25  # a chat's second, and time for the call itself
    has_buttons: ClassVar[bool] = True

    @property
    def unknown_policy(self) -> AfterUnknown:
        return "mark"

    @staticmethod
    def measure(text: str) -> int:
        return rendering.measure(text)

    @cached_property
    def progress(self) -> Progress:
        return Progress()

    def problems(self) -> Iterator[tuple[str, str]]:
        yield from super().problems()
        if not self.bot_token.problem() and not TOKEN.fullmatch(self.bot_token.reveal()):
            yield "bot_token", "must be the token alone, as @BotFather gave it: digits, a colon and letters"
        if re.search(r"/bot(\d+:[^/]*)?/?$", self.api_url):
            yield "api_url", "must end before /bot<token>"

    def public_receipt(self, receipt: Any) -> str:
        """Never the chat's id, which in a private chat is the person's."""
        number = receipt.get("message_id") if isinstance(receipt, dict) else None
        return str(number) if type(number) is int and 0 < number < 2**31 else ""

    async def call_platform(self, message: Outgoing, http: ClientSession) -> Outcome:
        try:
            place = Place.of(message.conversation, message.context)
        except ValueError:
            return UNREADABLE_CONTEXT
        bot = self._bot(http)
        if message.type == MessageType.CLEAR:
            return SENT
        if message.type in ORDERED:
            call, rates = calls.post, _post_rates(place)
        elif message.type != MessageType.PROGRESS:
            call, rates = (
                calls.react if message.type == MessageType.REACTION else calls.clean_up,
                [REACTIONS_AND_BUTTONS],
            )
        elif self.progress.can_draft(message, place):
            call, rates = self.progress.draft, [_with_drafts(place), DRAFTS, ALL]
        elif self.progress.should_type(place):
            call, rates = self.progress.type, [TYPING]
        else:
            return SENT
        return await self.pacer.send(message, rates, partial(call, bot, message, place))

    async def check_account(self, http: ClientSession) -> None:
        await self._bot(http).account()

    async def hear(self, inlet: Inlet, http: ClientSession) -> None:
        bot = self._bot(http)
        async with asyncio.timeout(polling.GRACE_SECONDS):
            account = await bot.account()
        registering = asyncio.create_task(menu.register(bot, self.commands))
        try:
            await polling.poll(bot, Reader(inlet.channel, account, self.allows), inlet)
        finally:
            registering.cancel()

    def can_fetch(self, url: str) -> bool:
        return url.startswith(files.REFERENCE)

    def download(self, url: str, http: ClientSession) -> AbstractAsyncContextManager[Download]:
        return files.download(self._bot(http), url)

    async def examine(self, http: ClientSession) -> list[Finding]:
        return await examine_bot(self._bot(http), [*self.allow_from, *self.moderators], self.fault)

    def _bot(self, http: ClientSession) -> Bot:
        return Bot(http, f"{self.api_url.rstrip('/')}/bot{self.bot_token.reveal()}")


def _post_rates(place: Place) -> list[Rate]:
    chat = Rate(f"chat {place.chat_id}", 1, 1)
    if place.is_group:
        return [Rate(f"group {place.chat_id}", 17, 60, burst=3), chat, ALL]
    return [chat, _with_drafts(place), ALL]


def _with_drafts(place: Place) -> Rate:
    """A draft waits for a quiet second in its chat. An answer may follow it at once, as a short burst."""
    return Rate(f"chat {place.chat_id} with drafts", 1, 1, burst=2)
