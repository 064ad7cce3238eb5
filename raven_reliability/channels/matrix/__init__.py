"""A Matrix account, through its homeserver's client API."""

import re
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar

from aiohttp import ClientSession
from pydantic import Field

from outbox.base.causes import Causes
from outbox.base.secret import Secret
from outbox.base.section import Ask, Delay, Finding, HttpUrl
from outbox.ids import digest
from outbox.transport import MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, UNREADABLE_CONTEXT, Refusal
from raven_reliability.channels.chat import ChatTransport, Download, Inlet, Screen, Visit
from raven_reliability.channels.matrix import first_steps, media, rendering
from raven_reliability.channels.matrix.allowance import Allowance
from raven_reliability.channels.matrix.api import Api
from raven_reliability.channels.matrix.causes import CAUSES
from raven_reliability.channels.matrix.gathering import Gathering
from raven_reliability.channels.matrix.listening import Sync
from raven_reliability.channels.matrix.places import Place
from raven_reliability.channels.matrix.sending import Send
from raven_reliability.channels.pacing import Rate
from turns.intake.incoming import About, Wanted
from turns.notices import Sentence

USER_ID = re.compile(r"\*|@[^\s:]+:\S+")
# A hash. In the two oldest room versions an id names its server, and is not shown.
EVENT_ID = re.compile(r"\$[A-Za-z0-9+/_-]{43}")


class Matrix(ChatTransport):
    """A Matrix account."""

    homeserver: Annotated[HttpUrl, Ask("The homeserver's address, such as https://matrix.example.org")]
    access_token: Annotated[Secret, Ask("The bot's access token, or Enter to log it in with its password")]
    placeholder_after_seconds: Delay | None = 8
    # The protocol sets no rate: each homeserver has its own.
    sends_per_second: float | None = Field(None, gt=0)
    encrypted_notice: Sentence = (
        "I cannot read encrypted rooms, so I will not answer here. Please invite me to a room without encryption."
    )

    causes: ClassVar[Causes] = CAUSES + ChatTransport.causes
    edits: ClassVar[bool] = True
    reuses_placeholder: ClassVar[bool] = False  # an edit notifies nobody
    draft_every_seconds: ClassVar[float] = 5  # each is an event that the room keeps for ever
    chunk_limit: ClassVar[int] = rendering.CHUNK_BYTES
    login_key: ClassVar[str] = "access_token"
    how_to_write: ClassVar[str] = "Make a room with encryption off, invite the bot, and write this there"

    @staticmethod
    def measure(text: str) -> int:
        return rendering.measure(text)

    @cached_property
    def allowance(self) -> Allowance:
        return Allowance(self.sends_per_second)

    def api(self, http: ClientSession) -> Api:
        return Api(http, self.homeserver, self.access_token.reveal())

    def problems(self) -> Iterator[tuple[str, str]]:
        yield from super().problems()
        if not all(map(USER_ID.fullmatch, self.allow_from)):
            yield "allow_from", 'must hold whole user ids, such as "@name:example.org", or "*"'
        for key in ("moderators", "context_from"):
            if not all(map(USER_ID.fullmatch, getattr(self, key))):
                yield key, 'must hold whole user ids, such as "@name:example.org"'

    def public_receipt(self, receipt: Any) -> str:
        return receipt if isinstance(receipt, str) and EVENT_ID.fullmatch(receipt) else ""

    async def call_platform(self, message: Outgoing, http: ClientSession) -> Outcome:
        if message.type == MessageType.CLEAR and not message.target:
            return SENT
        if not (place := Place.read(message.conversation, message.context)):
            return UNREADABLE_CONTEXT
        if not self.allowance.has_room_for(message):
            return Outcome(outcome="retry", code="paced")
        rates = [Rate("account", self.sends_per_second, 1, burst=5)] if self.sends_per_second else []
        is_encrypted_notice = [message.part] == self.plan(self.encrypted_notice, ())
        is_named = place.sender in (*self.allow_from, *self.moderators)
        send = Send(self.api(http), message, place, is_encrypted_notice, is_named)
        return await self.pacer.send(message, rates, partial(self.allowance.spend, send.make))

    async def check_account(self, http: ClientSession) -> None:
        await self.api(http).whoami()

    async def hear(self, inlet: Inlet, http: ClientSession) -> None:
        api, allowed = self.api(http), digest(*sorted([*self.allow_from, *self.moderators]))
        await Sync(api, inlet, await api.whoami(), self.allows, self.encrypted_notice).run(allowed)

    async def overhear(self, visit: Visit, http: ClientSession) -> None:
        rooms = await first_steps.joined_rooms(self.api(http))
        try:
            await self.listen(visit, http)
        finally:
            await first_steps.leave_strangers(self.api(http), rooms, visit.owner)

    async def log_in(self, screen: Screen, http: ClientSession) -> dict[str, Any] | Finding:
        token = await first_steps.log_in(self.api(http), screen)
        return token if isinstance(token, Finding) else {"access_token": token}

    async def gather(self, wanted: Wanted, http: ClientSession) -> About:
        place = Place.read(wanted.conversation, wanted.context)
        return await Gathering(self, self.api(http), place, wanted).fetch() if place else About(omitted=True)

    def can_fetch(self, url: str) -> bool:
        return bool(media.MXC.fullmatch(url))

    def download(self, url: str, http: ClientSession) -> AbstractAsyncContextManager[Download]:
        return media.download(self.api(http), url)

    async def examine(self, http: ClientSession) -> list[Finding]:
        api = self.api(http)
        try:
            me, rooms = await api.whoami(), await api.call("GET", "joined_rooms")
        except Refusal as refusal:
            return [self.fault(refusal.code)]
        findings = [Finding(True, f"access_token works; rooms joined: {len(rooms.get('joined_rooms', []))}")]
        if me in self.allow_from:
            fix = "its own messages are ignored, so give the bot an account of its own"
            findings.append(Finding(False, f"access_token belongs to someone in allow_from; {fix}"))
        return findings
