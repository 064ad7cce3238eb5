"""Slack, by the signed Events API or by Socket Mode."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

from aiohttp import ClientSession
from django.conf import settings

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Ask, Delay, Finding, HttpUrl
from outbox.transport import AfterUnknown, Outcome, Outgoing, Part
from raven_reliability.channels.answers import UNREADABLE_CONTEXT
from raven_reliability.channels.chat import ChatTransport, Download, Hooked, Inlet, Visit
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.slack import downloading
from raven_reliability.channels.slack.api import Api, Bot
from raven_reliability.channels.slack.catching_up import CatchUp
from raven_reliability.channels.slack.causes import CAUSES
from raven_reliability.channels.slack.events import Reader, authorization, is_signed, read_request
from raven_reliability.channels.slack.examining import INTERACTIVITY, examine_app, examine_bot
from raven_reliability.channels.slack.gathering import Gathering
from raven_reliability.channels.slack.identity import Identity
from raven_reliability.channels.slack.looking import extra_sign
from raven_reliability.channels.slack.mrkdwn import escaped_bytes
from raven_reliability.channels.slack.names import Names
from raven_reliability.channels.slack.places import Place
from raven_reliability.channels.slack.posting import Pause, Posting
from raven_reliability.channels.slack.socket_mode import connected
from raven_reliability.channels.slack.uploading import Uploading
from turns.intake.incoming import About, Wanted

RECEIPT = re.compile(r"[0-9]{10}\.[0-9]{6}")
CATCH_UP_FIRST_SECONDS = 10  # live events wait this long for older ones; a late acknowledgement only costs a repeat


class Slack(ChatTransport):
    """A Slack app, made from the manifest in docs/channels/slack.md."""

    bot_token: Annotated[Secret, Ask("The bot token (xoxb-…), from OAuth & Permissions")]
    signing_secret: Secret | None = None
    app_token: Annotated[Secret | None, Ask("The app-level token (xapp-…), or Enter for the Events API")] = None
    api_url: HttpUrl = "https://slack.com/api/"
    placeholder_after_seconds: Delay | None = 8

    causes: ClassVar[Causes] = CAUSES + ChatTransport.causes
    edits: ClassVar[bool] = True
    probe_every_seconds: ClassVar[float | None] = 15  # Slack allows hundreds of `auth.test` a minute
    has_buttons: ClassVar[bool] = True
    draft_every_seconds: ClassVar[float] = 2  # one run may use all of `posting.DRAFTS`
    chunk_limit: ClassVar[int] = 3800  # chat.update takes 4,000 bytes, counted after escaping

    @property
    def unknown_policy(self) -> AfterUnknown:
        return "look"

    @property
    def can_overhear(self) -> bool:
        """The Events API posts only to a running service."""
        return bool(self.app_token)

    @cached_property
    def identity(self) -> Identity:
        return Identity()

    @cached_property
    def names(self) -> Names:
        return Names()

    @cached_property
    def edit_pause(self) -> Pause:
        return Pause()

    @staticmethod
    def measure(text: str) -> int:
        return escaped_bytes(text)

    def plan_draft(self, text: str, activity: str, placeholder: str) -> Part:
        part = super().plan_draft(text, activity, placeholder)
        return part | {"text": part["text"] + extra_sign()} if text.strip() else part

    def problems(self) -> Iterator[tuple[str, str]]:
        yield from super().problems()
        if not (self.signing_secret or self.app_token):
            yield "signing_secret", "set it for the Events API, or set app_token for Socket Mode"

    def public_receipt(self, receipt: Any) -> str:
        return receipt if isinstance(receipt, str) and RECEIPT.fullmatch(receipt) else ""

    def can_fetch(self, url: str) -> bool:
        return downloading.is_slacks(url, self.api_url)

    def download(self, url: str, http: ClientSession) -> AbstractAsyncContextManager[Download]:
        return downloading.download(self._api(http), url)

    async def examine(self, http: ClientSession) -> list[Finding]:
        findings = await examine_bot(self._api(http), self.fault)
        if self.app_token:
            findings += await examine_app(Api(http, self.api_url, self.app_token), self.fault)
        return [*findings, INTERACTIVITY]

    async def call_platform(self, message: Outgoing, http: ClientSession) -> Outcome:
        return await posting.send() if (posting := self._posting(message, http)) else UNREADABLE_CONTEXT

    async def find(self, message: Outgoing, http: ClientSession) -> Outcome | None:
        return await posting.find() if (posting := self._posting(message, http)) else None  # and `send` rejects it

    async def check_account(self, http: ClientSession) -> None:
        await self._api(http).identify()

    async def gather(self, wanted: Wanted, http: ClientSession) -> About:
        return await Gathering(self, self._api(http), self.identity, self.names).about(wanted)

    def receive(self, channel: str, headers: Mapping[str, str], body: bytes) -> Hooked:
        if not self.signing_secret:
            return Hooked(status=404)
        if not is_signed(self.signing_secret.reveal(), headers, body):
            return Hooked(status=401)
        try:
            payload = read_request(body)
            if payload.get("type") == "url_verification":
                return Hooked(answer={"challenge": payload["challenge"]})
        except UNREADABLE:
            return Hooked(skipped=1)
        user = authorization(payload).get("user_id")
        needs_no_asking = user or payload.get("type") == "block_actions"
        bot = Bot(str(user or "")) if needs_no_asking else self.identity.get_blocking(self.api_url, self.bot_token)
        reader = Reader(channel, bot, self.allows, self.names)
        reader.add_callback(payload, delayed="X-Slack-Retry-Num" in headers)
        if (
            not (needs_no_asking or bot.user)
            and b"@" in body
            and not any(message.addressed for message in reader.messages)
        ):
            return Hooked(status=503)  # it may mention us
        return Hooked(messages=reader.messages, skipped=reader.skipped)

    async def hear(self, inlet: Inlet, http: ClientSession) -> None:
        api = self._api(http)
        async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS):
            bot = await api.identify()
        catch_up = CatchUp(inlet, api, bot, partial(Reader, inlet.channel, bot, self.allows, self.names))
        if self.app_token:
            await self._listen_on_a_socket(Api(http, self.api_url, self.app_token), catch_up)
        else:
            await catch_up.run()

    async def overhear(self, visit: Visit, http: ClientSession) -> None:
        """Slack sends again, to any socket of the app, what is not acknowledged."""
        assert self.app_token
        bot = await self._api(http).identify()
        async with connected(Api(http, self.api_url, self.app_token)) as socket:
            await visit.accept()
            await socket.relay(visit, partial(Reader, visit.channel, bot, self.allows), acknowledges=False)

    async def _listen_on_a_socket(self, api: Api, catch_up: CatchUp) -> None:
        async def relay() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(catch_up.first_round.wait(), CATCH_UP_FIRST_SECONDS)
            await socket.relay(catch_up.inlet, catch_up.new_reader)

        # Connect first: whatever is said from then on waits in the socket, so the catch-up leaves no gap behind it.
        async with connected(api) as socket:
            tasks = [asyncio.create_task(catch_up.run()), asyncio.create_task(relay())]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()

    def _api(self, http: ClientSession) -> Api:
        return Api(http, self.api_url, self.bot_token)

    def _posting(self, message: Outgoing, http: ClientSession) -> Posting | None:
        kind = Uploading if message.file else Posting
        try:
            return kind(message, Place.of(message), self._api(http), self.pacer, self.edit_pause, self.identity.get)
        except ValueError:
            return None
