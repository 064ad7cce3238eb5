"""Find a post whose outcome is unknown: by its tag or, if Slack dropped that, by its author, text and time."""

import time
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Self

from django.conf import settings

from outbox.transport import Outgoing
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.slack.api import Answer, Api, Bot
from raven_reliability.channels.slack.buttons import has_buttons
from raven_reliability.channels.slack.mrkdwn import comparable, escape, render
from raven_reliability.channels.slack.places import Place, instant

EVENT_TYPE = "raven_reliability_message"
SKEW_SECONDS = 5  # between Slack's clock and ours
LEAD_SECONDS = 3600  # read this far before the person's message, for other turns that were under way
LONGEST_UNSURE_SECONDS = 3600

Post = dict[str, Any]


class CannotTell(Exception):
    """A post has the right text, but it may belong to another turn."""


def tag(message: Outgoing) -> dict[str, Any]:
    proactive = {} if message.turn_id else {"proactive": True}
    return {"event_type": EVENT_TYPE, "event_payload": {"key": message.key} | proactive}


def is_proactive(post: Post) -> bool:
    return bool(_tag_of(post).get("proactive"))


def extra_sign() -> str:
    """Comparing ignores emoji and the like. If a draft ended in nothing else, it would pass for the answer."""
    return "" if comparable(escape(settings.NOTICES.unfinished)) else " (...)"


def _tag_of(post: Post) -> dict[str, Any]:
    match post.get("metadata"):
        case {"event_payload": dict(payload)}:
            return payload
    return {}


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
        # Start from one of Slack's timestamps if we have one. If our clock is wrong, we might skip the post.
        tried_at = Decimal(f"{first_tried_at.timestamp():.6f}")
        since = Decimal(place.ts or place.posted_ts or tried_at)
        try:
            posts, whole = await api.read(place.channel, place.thread_ts, f"{max(since - LEAD_SECONDS, 0):.6f}")
        except Refusal as refusal:
            if refusal.code != "thread_not_found" or not place.thread_ts:
                raise
            # Its first message was deleted, so whatever we posted there went to the top level.
            return await cls.at(place.model_copy(update={"thread_ts": None}), api, bot, key, first_tried_at)
        # Our files have no tag and no words, so they could pass for a post of emoji alone.
        posts = [post for post in posts if not (post.get("files") and bot.wrote(post))]
        return cls(place, bot, sorted(posts, key=instant), whole, key, tried_at)

    def ordered_message(self, text: str) -> str | None:
        """These are sent in order, so another turn's post with the same text must be older than our first try."""
        if tagged := self._tagged():
            return tagged
        posts = self._untagged(after=self.place.posted_ts or self.place.ts)
        forms = _forms(text)
        if not (
            matches := [p for p in posts if _without_preface(str(p.get("text"))) in forms and not _is_placeholder(p)]
        ):
            return None
        newest = matches[-1]
        if instant(newest) >= self.tried_at or (self.place.ts and not self._other_requests(newest)):
            return str(newest["ts"])
        if instant(newest) >= self.tried_at - SKEW_SECONDS:
            raise CannotTell
        return None

    def placeholder(self) -> str | None:
        """If two turns edited one placeholder, an answer would be lost. So with another turn nearby, do not guess."""
        if tagged := self._tagged():
            return tagged
        matches = self._placeholders()
        if matches and self._other_requests(matches[0]):
            raise CannotTell
        return str(matches[0]["ts"]) if matches else None

    def leftover_placeholder(self) -> str | None:
        """The placeholder to delete after our turn has ended. It must not be one that a later turn still needs.

        Such a turn has made exactly one post, so count whether later turns could account for all that we posted.
        """
        if tagged := self._tagged():
            return tagged
        if not (matches := self._placeholders()):
            return None
        asked_at = Decimal(self.place.ts or 0)
        later = sum(instant(request) > asked_at for request in self._other_requests(matches[0]))
        ours = sum(self.bot.wrote(post) and instant(post) > asked_at for post in self.posts)
        accounted_for = len(matches) <= later and ours <= later + 1  # one more for our own ending
        if accounted_for and time.time() - float(self.tried_at) < LONGEST_UNSURE_SECONDS:
            raise CannotTell
        return str(matches[0]["ts"])

    def with_buttons(self) -> list[str]:
        """The posts that show this question's buttons. One may be a placeholder, with that one's tag."""
        found = [str(post["ts"]) for post in self.posts if self.bot.wrote(post) and has_buttons(post, self.key)]
        if not (found or self.whole):
            raise Answer("partial_history").refusal()
        return found

    def _tagged(self) -> str | None:
        for post in self.posts:
            if _tag_of(post).get("key") == self.key and instant(post):
                return str(post["ts"])
        if not self.whole:
            raise Answer("partial_history").refusal()
        return None

    def _untagged(self, after: str | None) -> list[Post]:
        """Our untagged posts. An edited one had a receipt, so it is not the one that we look for."""
        ours = (post for post in self.posts if self.bot.wrote(post) and instant(post) > Decimal(after or 0))
        return [post for post in ours if not (_tag_of(post).get("key") or post.get("edited"))]

    def _placeholders(self) -> list[Post]:
        return list(filter(_is_placeholder, self._untagged(after=self.place.ts)))

    def _other_requests(self, response: Post) -> list[Post]:
        """People's messages, other than this turn's, that `response` could be responding to."""
        asked_at = Decimal(self.place.ts or 0)
        last_posted_at = max((instant(p) for p in self.posts if self.bot.wrote(p) and instant(p) < asked_at), default=0)
        people = (post for post in self.posts if not (self.bot.wrote(post) or post.get("bot_id")))
        between = (post for post in people if last_posted_at < instant(post) < instant(response))
        return [post for post in between if instant(post) != asked_at]


def _forms(text: str) -> set[str]:
    return {_without_preface(render(text)), _without_preface(escape(text))}


def _is_placeholder(post: Post) -> bool:
    """Its text may have changed since the try that we look for, but its last line is always one of our notices."""
    notices = settings.NOTICES
    signs = (notices.working, notices.waiting, notices.behind, notices.unfinished + extra_sign())
    text = str(post.get("text")).removesuffix("```")  # a draft may end inside its code
    return any(_last_line(text) == _last_line(form(sign)) for sign in signs for form in (render, escape))


def _last_line(text: str) -> str:
    """One of emoji alone compares as nothing, so then the whole text has to be like it."""
    return comparable(text.rstrip().rpartition("\n")[2]) or comparable(text)


def _without_preface(text: str) -> str:
    """An earlier try may have had another preface."""
    repeat, late = (comparable(escape(notice)) for notice in (settings.NOTICES.repeat, settings.NOTICES.late))
    return comparable(text).removeprefix(repeat).removeprefix(late)
