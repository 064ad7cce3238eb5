"""Fetch what an event lacks: its sender's name, and what its thread said before."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from aiohttp import ClientError

from outbox.base.content import MAX_TEXT_BYTES
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import ChatTransport
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.slack.api import Api, Bot
from raven_reliability.channels.slack.content import Content
from raven_reliability.channels.slack.events import SUBTYPES, is_a_bots
from raven_reliability.channels.slack.identity import Identity
from raven_reliability.channels.slack.looking import is_proactive
from raven_reliability.channels.slack.names import Names, name_in
from raven_reliability.channels.slack.places import Place, instant
from raven_reliability.channels.threads import thread_context
from turns.intake.incoming import About, Quote, Wanted

Post = dict[str, Any]

READ_SECONDS = 3  # of the 5 that gathering has, which leaves time for the names


@dataclass(frozen=True, repr=False)
class Gathering:
    transport: ChatTransport
    api: Api
    identity: Identity
    names: Names

    async def about(self, wanted: Wanted) -> About:
        place, since = Place.model_validate(wanted.context), wanted.since and Place.model_validate(wanted.since)
        name, thread = await asyncio.gather(self.names.get(wanted.sender, self.api), self._thread(place, since or None))
        unnamed = {quote.sender for quote in thread.quotes if not quote.sender_name}
        names = dict(zip(unnamed, await asyncio.gather(*(self.names.get(u, self.api) for u in unnamed)), strict=True))
        quotes = [one.model_copy(update={"sender_name": one.sender_name or names[one.sender]}) for one in thread.quotes]
        return About(sender_name=name, quotes=tuple(quotes), omitted=thread.omitted)

    async def _thread(self, place: Place, since: Place | None) -> About:
        """`since` is the last message that the agent got."""
        if not place.is_reply or (place.direct and since and place.thread_ts in (since.thread_ts, since.ts)):
            return About()
        # In a direct chat the agent has heard it all, and lacks only which message this one is under.
        oldest = since.ts if since and not place.direct else None
        try:
            async with asyncio.timeout(READ_SECONDS):
                bot = await self.identity.get(self.api)
                posts, whole = await self.api.read(place.channel, place.thread_ts, oldest)
        except (Refusal, ClientError, OSError):
            return About(omitted=True)
        if place.direct:
            posts = [post for post in posts if post.get("ts") == place.thread_ts]
        elif not whole:  # Slack gives the earliest first, so we lack those that matter
            return About(omitted=True)
        above = (post for post in posts if Decimal(oldest or 0) < instant(post) < Decimal(place.ts or 0))
        quotes = [self._quote(post, place, bot) for post in sorted(above, key=instant) if _is_news(post, place, bot)]
        return thread_context(self.transport, [quote for quote in quotes if quote], more=None in quotes, us=bot.user)

    def _quote(self, post: Post, place: Place, bot: Bot) -> Quote | None:
        """None if it has to be left out."""
        try:
            sender, name = post.get("user"), ""
            if bot.wrote(post):
                sender = bot.user
            elif is_a_bots(post):  # `allow_from = ["*"]` means people
                sender = next((one for one in (post.get("bot_id"), sender) if one in self.transport.context_from), None)
                name = name_in(post, "username") or name_in(post.get("bot_profile"), "name") or sender or ""
            content = Content()
            text = content.whole(post)[: MAX_TEXT_BYTES // 4]
            if not sender or not (text or content.files):
                return None
            kind: Any = "reply" if place.direct else "thread"
            return Quote(kind=kind, sender=sender, sender_name=name, text=text, attachments=tuple(content.files))
        except UNREADABLE:
            return None


def _is_news(post: Post, place: Place, bot: Bot) -> bool:
    """The agent knows its own answers, and needs no placeholder or notice. It never saw a proactive message."""
    if bot.wrote(post):
        return post["ts"] == place.thread_ts or is_proactive(post)
    return post.get("subtype") in (*SUBTYPES, "bot_message")
