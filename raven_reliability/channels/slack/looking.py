"""Find a post whose outcome is unknown: by its tag or, if Slack dropped that, by its author, text and time."""

import time
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Self

from django.conf import settings

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.slack.api import Answer, Api, Bot
from raven_reliability.channels.slack.mrkdwn import escape, gist, render
from raven_reliability.channels.slack.places import Place, instant

EVENT_TYPE = "raven_reliability_message"
SKEW_SECONDS = 5  # between Slack's clock and ours
LEAD_SECONDS = 3600  # read this far before the person's message, for other turns that were under way
LONGEST_DOUBT_SECONDS = 3600

Post = dict[str, Any]


class Doubt(Exception):
    """There is such a post, but it may be another turn's."""


def tag(key: str) -> dict[str, Any]:
    return {"event_type": EVENT_TYPE, "event_payload": {"key": key}}


def _key_of(post: Post) -> Any:
    match post.get("metadata"):
        case {"event_payload": {"key": key}}:
            return key
    return None


@dataclass(frozen=True, repr=False)
class Look:
    """What a place shows now. Each method returns the post's `ts`, or None if it is surely absent."""

    place: Place
    bot: Bot
    posts: list[Post]  # oldest first
    whole: bool
    key: str
    tried_at: Decimal

    @classmethod
    async def at(cls, place: Place, api: Api, bot: Bot, key: str, first_tried_at: datetime) -> Self:
        # Counted from a time of Slack's own where we have one, so that a wrong clock of ours hides nothing.
        tried_at = Decimal(f"{first_tried_at.timestamp():.6f}")
        since = Decimal(place.ts or place.posted_ts or tried_at)
        try:
            posts, whole = await api.read(place.channel, place.thread_ts, f"{max(since - LEAD_SECONDS, 0):.6f}")
        except Refusal as refusal:
            if refusal.code != "thread_not_found" or not place.thread_ts:
                raise
            # Its first message was deleted, so whatever we posted there went to the top level.
            return await cls.at(place.model_copy(update={"thread_ts": None}), api, bot, key, first_tried_at)
        return cls(place, bot, sorted(posts, key=instant), whole, key, tried_at)

    def speech(self, text: str) -> str | None:
        """Speech goes in order, so a twin from another turn can only be older than our first try."""
        if tagged := self._tagged():
            return tagged
        twins = self._twins(text, after=self.place.posted_ts or self.place.ts)
        if twins and (instant(twins[-1]) >= self.tried_at or (self.place.ts and not self._rivals(twins[-1]))):
            return str(twins[-1]["ts"])
        if twins and instant(twins[-1]) >= self.tried_at - SKEW_SECONDS:
            raise Doubt
        return None

    def placeholder(self, text: str) -> str | None:
        """Two turns that edited one placeholder would lose an answer, so any other turn nearby is a doubt."""
        if tagged := self._tagged():
            return tagged
        twins = self._twins(text, after=self.place.ts)
        if twins and self._rivals(twins[0]):
            raise Doubt
        return str(twins[0]["ts"]) if twins else None

    def leftover(self, text: str) -> str | None:
        """Our turn and those before it have ended. A later one that still needs its placeholder has just one post."""
        if tagged := self._tagged():
            return tagged
        if not (twins := self._twins(text, after=self.place.ts)):
            return None
        asked_at = Decimal(self.place.ts or 0)
        later = sum(instant(rival) > asked_at for rival in self._rivals(twins[0]))
        ours = sum(self.bot.wrote(post) and instant(post) > asked_at for post in self.posts)
        accounted_for = len(twins) <= later and ours <= later + 1  # one more for our own ending
        if accounted_for and time.time() - float(self.tried_at) < LONGEST_DOUBT_SECONDS:
            raise Doubt
        return str(twins[0]["ts"])

    def _tagged(self) -> str | None:
        for post in self.posts:
            if _key_of(post) == self.key and instant(post):
                return str(post["ts"])
        if not self.whole:
            raise Answer("partial_history").refusal()
        return None

    def _twins(self, text: str, after: str | None) -> list[Post]:
        """Our untagged posts with this text. An edited one was a placeholder, and is not a post of that text."""
        forms = {_unprefaced(render(text)), _unprefaced(escape(text))}
        untagged = (post for post in self.posts if self.bot.wrote(post) and not (_key_of(post) or post.get("edited")))
        newer = (post for post in untagged if instant(post) > Decimal(after or 0))
        return [post for post in newer if _unprefaced(str(post.get("text"))) in forms]

    def _rivals(self, twin: Post) -> list[Post]:
        """Other people's messages, or other messages of this person's, that `twin` could be our response to."""
        asked_at = Decimal(self.place.ts or 0)
        spoke_at = max((instant(p) for p in self.posts if self.bot.wrote(p) and instant(p) < asked_at), default=0)
        people = (post for post in self.posts if not (self.bot.wrote(post) or post.get("bot_id")))
        return [post for post in people if spoke_at < instant(post) < instant(twin) and instant(post) != asked_at]


def _unprefaced(text: str) -> str:
    """An earlier try may have had another preface."""
    notices = settings.NOTICES
    return gist(text).removeprefix(gist(escape(notices.repeat))).removeprefix(gist(escape(notices.late)))
