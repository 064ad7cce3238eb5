"""A Weixin bot, through Tencent's iLink gateway. A conversation is one person, and is named by their id."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Any, ClassVar

from aiohttp import ClientSession

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Delay, Finding, HttpUrl
from outbox.transport import AfterUnknown, MessageType, Outcome, Outgoing, SenderId
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import ChatTransport, Download, Inlet, Screen
from raven_reliability.channels.markdown_splitting import utf16_units
from raven_reliability.channels.pacing import Rate
from raven_reliability.channels.weixin import media, pairing, polling, posting, rendering
from raven_reliability.channels.weixin.api import Bot, Login
from raven_reliability.channels.weixin.causes import CAUSES
from raven_reliability.channels.weixin.messages import Reader
from raven_reliability.channels.weixin.progress import TYPING_EVERY_SECONDS, Typing
from raven_reliability.errors import SetupError

LOG_IN = "run `raven-reliability login`"

# Tencent publishes no rates. A bot's third message in one second is reported to get it refused for an hour.
ALL = Rate("all", 2, 1.2)
TYPING = Rate("typing", 10, 1, burst=5)


class Weixin(ChatTransport):
    """A Weixin (WeChat) bot, logged in by a QR code."""

    bot_token: Secret
    api_url: HttpUrl = "https://ilinkai.weixin.qq.com"
    cdn_url: HttpUrl | None = None
    # Only a login tells the id, so `login` must be able to read a table without one.
    allow_from: list[SenderId] = []
    placeholder_after_seconds: Delay | None = 1
    drafts: bool = False

    causes: ClassVar[Causes] = CAUSES + ChatTransport.causes
    chunk_limit: ClassVar[int] = rendering.MAX_UNITS
    login_key: ClassVar[str] = "bot_token"
    reacts: ClassVar[bool] = False
    context_is_credential: ClassVar[bool] = True
    # Each message uses up one of a few replies and can never be removed, so the only progress is typing.
    progress_repeat_seconds: ClassVar[float | None] = TYPING_EVERY_SECONDS
    draft_every_seconds: ClassVar[float] = TYPING_EVERY_SECONDS
    # Typing is taken down as a placeholder is, by a cleanup of its own.
    edits: ClassVar[bool] = True
    reuses_placeholder: ClassVar[bool] = False

    @property
    def unknown_policy(self) -> AfterUnknown:
        return "mark"

    @staticmethod
    def measure(text: str) -> int:
        return utf16_units(text)

    @cached_property
    def typing(self) -> Typing:
        return Typing()

    @property
    def login(self) -> Login:
        return Login.read(self.bot_token.reveal(), self.api_url)

    def problems(self) -> Iterator[tuple[str, str]]:
        for key, fix in super().problems():
            yield key, f"{fix}; {LOG_IN}" if self.bot_token.file else fix
        try:
            if not self.bot_token.problem():
                Login.read(self.bot_token.reveal(), self.api_url)
        except ValueError:
            yield "bot_token", f"must be the token, and after it at most its server's address; {LOG_IN}"
        if not self.allow_from:
            yield "allow_from", "must list who may write to the bot; `raven-reliability login` prints your id"

    def public_receipt(self, receipt: Any) -> str:
        return receipt if isinstance(receipt, str) and posting.MESSAGE_ID.fullmatch(receipt) else ""

    async def call_platform(self, message: Outgoing, http: ClientSession) -> Outcome:
        bot = self._bot(http)
        if message.type == MessageType.PROGRESS:
            return await self.pacer.send(message, [TYPING], partial(self.typing.show, bot, message))
        if message.type == MessageType.CLEANUP:
            return await self.pacer.send(message, [TYPING], partial(self.typing.stop, bot, message))
        if media.awaits_upload(message):
            return await media.upload_ahead(bot, message)
        rates = [Rate(f"person {message.conversation}", 1, 1), ALL]
        return await self.pacer.send(message, rates, partial(posting.post, bot, message))

    async def check_account(self, http: ClientSession) -> None:
        person = next((one for one in self.allow_from if one != "*"), "")
        try:
            await self._bot(http).call("getconfig", ilink_user_id=person)
        except Refusal as refusal:
            if not refusal.code.startswith("ret_"):  # which is about that person, and so the token was taken
                raise

    async def hear(self, inlet: Inlet, http: ClientSession) -> None:
        bot = self._bot(http)
        await polling.poll(bot, Reader(inlet, bot, self.allows), inlet)

    async def log_in(self, screen: Screen, http: ClientSession) -> dict[str, Any] | Finding:
        """Only someone at this terminal can scan the code, so whoever does is the owner."""
        try:
            paired = await pairing.pair(http, self.api_url, screen)
        except Refusal as refusal:
            return Finding(False, f"Weixin refused the login ({refusal.code}); check api_url, or try later")
        except SetupError as error:
            return Finding(False, str(error))
        owner = {"allow_from": [paired.person]} if paired.person else {}
        return {"bot_token": paired.login.written(self.api_url), **owner}

    def can_fetch(self, url: str) -> bool:
        return url.startswith(media.REFERENCE)

    def download(self, url: str, http: ClientSession) -> AbstractAsyncContextManager[Download]:
        return media.download(self._bot(http), url)

    async def examine(self, http: ClientSession) -> list[Finding]:
        """Never `getupdates`, which could take messages from a running listener."""
        try:
            await self.check_account(http)
        except Refusal as refusal:
            return [self.fault(refusal.code)]
        findings = [Finding(True, "Weixin accepts the token")]
        if not all(sender == "*" or "@" in sender for sender in (*self.allow_from, *self.moderators)):
            ids = "allow_from and moderators take ids as `login` prints them, such as o9cq8…@im.wechat"
            findings.append(Finding(True, f"{ids}; a Weixin ID or a phone number matches nobody"))
        return findings

    def _bot(self, http: ClientSession) -> Bot:
        return Bot(http, self.login, self.cdn_url)
