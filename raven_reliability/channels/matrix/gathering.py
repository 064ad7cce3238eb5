"""Fetch what a message replies to, and what its thread said before it."""

import asyncio
from dataclasses import dataclass
from typing import Any

from outbox.base.content import MAX_ID_LENGTH, clean
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import ChatTransport
from raven_reliability.channels.matrix.api import Api, Json, dig
from raven_reliability.channels.matrix.events import words_in
from raven_reliability.channels.matrix.places import Place
from raven_reliability.channels.reading import UNREADABLE, Reading
from raven_reliability.channels.threads import thread_context
from turns.intake.incoming import About, Quote, Wanted

MOST_EVENTS_READ = 300


@dataclass(frozen=True)
class Gathering:
    transport: ChatTransport
    api: Api
    place: Place
    wanted: Wanted

    async def fetch(self) -> About:
        parts = await asyncio.gather(self._thread(), self._reply())
        quotes = [quote for part in parts for quote in part.quotes]
        senders = list({quote.sender for quote in quotes})
        names = dict(zip(senders, await asyncio.gather(*map(self._name, senders)), strict=True))
        named = [quote.model_copy(update={"sender_name": names[quote.sender]}) for quote in quotes]
        return About(quotes=named, omitted=any(part.omitted for part in parts))

    async def _reply(self) -> About:
        """To reply to a message is to quote it, whoever wrote it."""
        if not (event_id := self.wanted.context.get("reply_to")):
            return About()
        quote = _quote("reply", await self._event(event_id))
        return About(quotes=[quote]) if quote else About(omitted=True)

    async def _thread(self) -> About:
        if self.place.thread in (None, self.place.event):
            return About()
        try:
            me, (events, more) = await self.api.whoami(), await self._unseen_events()
        except Refusal:
            return About(omitted=True)
        quotes = [_quote("thread", event) for event in events if self._is_news(event, me)]
        return thread_context(self.transport, [quote for quote in quotes if quote], more=more or None in quotes, us=me)

    async def _unseen_events(self) -> tuple[list[Json], bool]:
        """Those between the last that the agent got and this one, the oldest first; and whether there are more."""
        root, seen = str(self.place.thread), dig(self.wanted.since, "event")
        events: list[Json] = []
        read, is_above = 0, False
        async for event in self.api.backwards("rooms", self.place.room, "relations", root, "m.thread", version="v1"):
            if event["event_id"] == seen or (read := read + 1) > MOST_EVENTS_READ:
                return events[::-1], event["event_id"] != seen
            if is_above:
                events.append(event)
            is_above |= event["event_id"] == self.place.event
        first = [] if seen == root else [await self._event(root)]
        return first + events[::-1], not is_above

    def _is_news(self, event: Json, me: str) -> bool:
        """Once the agent has spoken in a thread, it has its own words there already."""
        is_known = self.wanted.since is not None and event.get("sender") == me
        is_quoted = event.get("event_id", "") == self.wanted.context.get("reply_to")
        return not (is_known or is_quoted or dig(event, "unsigned", "redacted_because"))

    async def _event(self, event_id: str) -> Json:
        """Empty if the room's history is hidden from us, or the homeserver fails."""
        try:
            return await self.api.call("GET", "rooms", self.place.room, "event", event_id)
        except Refusal:
            return {}

    async def _name(self, user: str) -> str:
        try:
            member = await self.api.call("GET", "rooms", self.place.room, "state", "m.room.member", user)
        except Refusal:
            return ""
        return str(clean(member.get("displayname") or ""))[:MAX_ID_LENGTH]


def _quote(kind: str, event: Any) -> Quote | None:
    """As it reads now. The homeserver gives an event's latest edit along with it."""
    reading, edited = Reading(), dig(event, "unsigned", "m.relations", "m.replace", "content", "m.new_content")
    try:
        words = words_in(reading, event | {"content": edited} if isinstance(edited, dict) else event)
        return reading.quote(words, kind=kind, sender=event["sender"], sender_name="")
    except UNREADABLE:
        return None
