"""A Telegram bot, by long polling."""

import asyncio
import re
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, ClassVar

from aiohttp import ClientSession

from outbox.base.secret import Secret
from outbox.base.section import Delay, Finding, HttpUrl
from outbox.transport import ORDERED, AfterUnknown, MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, UNREADABLE_CONTEXT
from raven_reliability.channels.chat import ChatTransport, Inlet
from raven_reliability.channels.pacing import Rate
from raven_reliability.channels.telegram import calls, polling, rendering
from raven_reliability.channels.telegram.api import Bot
from raven_reliability.channels.telegram.examining import examine_bot
from raven_reliability.channels.telegram.places import Place
from raven_reliability.channels.telegram.updates import Reader

TOKEN = re.compile(r"[\w:.-]+", re.ASCII)  # it becomes part of a URL's path


class Telegram(ChatTransport):
    bot_token: Secret
    api_url: HttpUrl = "https://api.telegram.org"
    placeholder_after_seconds: Delay | None = 1

    chunk_limit: ClassVar[int] = rendering.MAX_UNITS
    # A placeholder whose id was lost could never be found again, so progress is the typing action.
    progress_repeat_seconds: ClassVar[float | None] = calls.TYPING_EVERY_SECONDS

    @property
    def unknown_policy(self) -> AfterUnknown:
        return "mark"

    @staticmethod
    def measure(text: str) -> int:
        return rendering.measure(text)

    @cached_property
    def typing_indicator(self) -> calls.TypingIndicator:
        return calls.TypingIndicator()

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
        typing, bot = message.type == MessageType.PROGRESS, self._bot(http)
        if message.type == MessageType.CLEAR or (typing and self.typing_indicator.should_skip(place)):
            return SENT
        if typing:
            call = partial(self.typing_indicator.show, bot, place)
        else:
            call = partial(calls.post if message.type in ORDERED else calls.react, bot, message, place)
        return await self.pacer.send(message, _rates(message, place), call)

    async def check_account(self, http: ClientSession) -> None:
        await self._bot(http).account()

    async def hear(self, inlet: Inlet, http: ClientSession) -> None:
        bot = self._bot(http)
        async with asyncio.timeout(polling.GRACE_SECONDS):
            account = await bot.account()
        await polling.poll(bot, Reader(inlet.channel, account, self.allows), inlet)

    async def examine(self, http: ClientSession) -> list[Finding]:
        return await examine_bot(self._bot(http), self.allow_from)

    def _bot(self, http: ClientSession) -> Bot:
        return Bot(http, f"{self.api_url.rstrip('/')}/bot{self.bot_token.reveal()}")


def _rates(message: Outgoing, place: Place) -> list[Rate]:
    """Telegram allows 1 message a second in a chat, 20 a minute in a group and 30 a second in all, bursts included."""
    if message.type not in ORDERED:
        return [Rate("typing" if message.type == MessageType.PROGRESS else "reactions", 20, 1, burst=10)]
    group = [Rate(f"group {place.chat_id}", 17, 60, burst=3)] if place.is_group else []
    return [*group, Rate(f"chat {place.chat_id}", 1, 1), Rate("all", 25, 1, burst=5)]
