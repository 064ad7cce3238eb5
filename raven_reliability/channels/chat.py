"""What a chat platform implements beyond sending: hearing its messages, by a listener or by a hook."""

from collections.abc import AsyncIterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol, get_args

from aiohttp import ClientSession
from django.conf import settings
from pydantic import Field

from outbox.base.content import Attachments
from outbox.base.section import Finding
from outbox.transport import Command, Indicator, Outcome, Outgoing, Part, SenderId, Transport, WhileBusy
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.markdown import literal, with_links
from raven_reliability.channels.markdown_splitting import split_markdown
from raven_reliability.channels.pacing import Pacer
from raven_reliability.channels.strangers import Strangers
from turns.intake.incoming import About, Incoming, Known, Quote, Wanted

WATCHED_SECONDS = 60  # after which a sender has probably turned to something else


class Deaf(Exception):
    """A listener cannot hear. Its channel is unhealthy with this code until the next `accept`."""

    def __init__(self, code: str, retry_after: float | None = None) -> None:
        super().__init__(code)
        self.code, self.retry_after = code, retry_after


class Inlet(Protocol):
    """A listener's way to the database. Each call returns after its commit, and waits out an outage."""

    channel: str
    cursor: Any  # as last stored. It is valid for one account only, so include the account's id

    async def accept(self, messages: Sequence[Incoming] = (), *, cursor: Any = None, skipped: int = 0) -> None:
        """Store messages in order, with the cursor and the count of unreadable events. It also says "I can hear"."""

    async def remember(self, cursor: Any) -> None:
        """Store the cursor without saying "I can hear", as before a try at connecting."""

    async def announce(self, conversation: str, key: str, text: str, context: dict[str, Any]) -> None:
        """Say something that answers no turn, such as a refusal, once per key."""

    async def known_conversations(self, seconds: float, limit: int) -> list[Known]:
        """Those with a message in the last `seconds`, the most recent first."""

    async def recall(self, conversation: str, message_id: str) -> Quote | None:
        """A message that we accepted under this id, or sent with it as the receipt, if we still have its words."""

    async def open_questions(self, keys: Sequence[str]) -> set[str]:
        """Of these questions with buttons, those that are still to be answered."""


class Visit(Inlet, Protocol):
    """`init`'s inlet, which stores nothing and waits for a code."""

    owner: str  # who sent it, once it has come


class Screen(Protocol):
    """The terminal of someone who logs in."""

    def say(self, words: str) -> None: ...

    def show_code(self, link: str) -> None: ...

    def ask(self, words: str, *, hidden: bool = False) -> str: ...


@dataclass(frozen=True)
class Hooked:
    """What a request to /hooks/{channel} held. The answer is given only after `messages` are committed."""

    status: int = 200
    answer: dict[str, Any] = field(default_factory=dict)
    messages: Sequence[Incoming] = ()
    skipped: int = 0


@dataclass(frozen=True)
class Download:
    pieces: AsyncIterable[bytes]  # they must end in an error if the file is cut short
    size: int | None = None  # if the platform says
    type: str = ""
    name: str = ""  # for a file whose message did not give one


class ChatTransport(Transport):
    """A platform implements `call_platform`, `check_account` and `hear`. Each of them may raise `Refusal`."""

    allow_from: list[SenderId] = Field(min_length=1)
    context_from: list[SenderId] = []
    while_busy: WhileBusy = "steer"
    merge_within_seconds: float = Field(0.5, ge=0, le=60)
    drafts: bool = True
    commands: list[Command] = list(get_args(Command))

    reacts: ClassVar[bool] = True
    uploads: ClassVar[bool] = True
    quotes_requests: ClassVar[bool] = True
    # The most that one message may hold, in `measure`'s unit.
    chunk_limit: ClassVar[int]
    # For `init`: the secret that `log_in` gets, and what the owner is told to do with the code.
    login_key: ClassVar[str] = ""
    how_to_write: ClassVar[str] = "Send the bot this, in a direct message"

    @property
    def can_overhear(self) -> bool:
        return True

    def allows(self, sender: str, new_message: str = "", /) -> bool:
        """See `Allows`."""
        allowed = "*" in self.allow_from or sender in self.allow_from or sender in self.moderators
        if new_message and not allowed:
            self.strangers.note(sender, new_message)
        return allowed

    @cached_property
    def strangers(self) -> Strangers:
        return Strangers()

    @cached_property
    def pacer(self) -> Pacer:
        return Pacer()

    @staticmethod
    def measure(text: str) -> int:
        return len(text)

    def plan(self, text: str, attachments: Attachments) -> list[Part]:
        """Each part's `text` is Markdown that fits, unrendered, with room for `Outgoing.preface`."""
        room = self.chunk_limit - self.measure(f"{settings.NOTICES.repeat} {settings.NOTICES.late} \n")
        return [{"text": chunk} for chunk in split_markdown(with_links(text, attachments), room, self.measure)]

    def plan_draft(self, text: str, activity: str, placeholder: str) -> Part:
        """Its newest words that fit in one message, and then a sign that it is unfinished."""
        doing = [f"_{self.as_text(activity)}_"] if activity else []
        if not text.strip():
            return {"text": "\n\n".join([*doing, placeholder]), "draft": True}
        sign = "\n\n".join(["", *doing, settings.NOTICES.unfinished])
        room = self.chunk_limit - self.measure(sign)
        if self.measure(text) > room:
            text = (split_markdown(text, room, self.measure) or [""])[-1]
        return {"text": text.rstrip() + sign, "draft": True}

    def as_text(self, words: str) -> str:
        return literal(words)

    async def send(self, message: Outgoing, http: ClientSession) -> Outcome:
        try:
            return await self.call_platform(message, http)
        except Refusal as refusal:
            return refusal.outcome

    async def probe(self, http: ClientSession) -> Outcome | None:
        try:
            await self.check_account(http)
        except Refusal as refusal:
            return refusal.outcome
        return None

    async def listen(self, inlet: Inlet, http: ClientSession) -> None:
        try:
            await self.hear(inlet, http)
        except Refusal as refusal:
            raise Deaf(refusal.code, refusal.retry_after) from None

    async def call_platform(self, message: Outgoing, http: ClientSession) -> Outcome:
        """Try once to post, edit, react or remove, as the message says."""
        raise NotImplementedError

    async def check_account(self, http: ClientSession) -> None:
        """Make a call that needs our credentials and shows nothing in any chat."""
        raise NotImplementedError

    async def hear(self, inlet: Inlet, http: ClientSession) -> None:
        """Hear messages until cancelled. One worker at a time runs it, and starts it again after any error."""
        raise NotImplementedError

    async def overhear(self, visit: Visit, http: ClientSession) -> None:
        """Hear for `init`, with everyone allowed, and leave the platform as the service should find it."""
        await self.listen(visit, http)

    async def log_in(self, screen: Screen, http: ClientSession) -> dict[str, Any] | Finding:
        """For `init`: `login_key`, and any other keys that a login tells. Or why it failed."""
        raise NotImplementedError

    async def gather(self, wanted: Wanted, http: ClientSession) -> About:
        """Fetch what a message with `wants_context` lacks. It has a few seconds, and may raise anything."""
        return About()

    def download(self, url: str, http: ClientSession) -> AbstractAsyncContextManager[Download]:
        """Open a file for which `can_fetch` is true. It may raise `Unavailable`, `Refusal` or a network error."""
        raise NotImplementedError

    def receive(self, channel: str, headers: Mapping[str, str], body: bytes) -> Hooked:
        """Check and read a request to /hooks/{channel}, in the web process."""
        return Hooked(status=404)


def is_watched(placeholder: Indicator, ending: Outgoing) -> bool:
    """An edit notifies nobody, so an ending goes into its placeholder only while the sender may still be looking."""
    return (ending.first_tried_at - placeholder.first_tried_at).total_seconds() <= WATCHED_SECONDS


def chat_channels() -> dict[str, ChatTransport]:
    return {name: one for name, one in settings.CHANNELS.items() if isinstance(one, ChatTransport)}
