"""Find a post whose outcome is unknown. History need not show its nonce, so go by author, reply, text and time."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from django.conf import settings

from outbox.transport import Outcome, Outgoing
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.discord.api import Api, Json, read_back
from raven_reliability.channels.discord.buttons import has_buttons
from raven_reliability.channels.discord.places import Place, first_id_at
from raven_reliability.channels.discord.rendering import comparable, render

SKEW = timedelta(seconds=5)  # between Discord's clock and ours
MOST_PAGES = 4  # a channel's bucket is said to hold five reads
CANNOT_TELL = Outcome(outcome="unknown", code="cannot_tell")


@dataclass(frozen=True, repr=False)
class Look:
    """Each method returns the post's id, or None if it is surely absent. Otherwise it raises `CANNOT_TELL`."""

    place: Place
    posts: list[Json]  # ours, oldest first
    whole: bool
    tried_at: datetime

    @classmethod
    async def at(cls, place: Place, api: Api, bot: str, tried_at: datetime) -> Self:
        # Read back to one of Discord's own ids if we have one, since our clock may be wrong.
        after = int(place.message or place.posted or first_id_at(tried_at - SKEW))
        posts, whole = await read_back(partial(api.page, place.channel), after, MOST_PAGES)
        ours = [post for post in posts if int(post["id"]) > after and author_of(post) == bot]
        is_direct = bool(place.message and not place.guild)  # elsewhere, no posts may mean no permission
        return cls(place, ours, whole and (is_direct or bool(posts)), tried_at)

    def ordered_message(self, message: Outgoing, nonce: str) -> str | None:
        """These are sent in order, so another turn's post with the same text is older than our first try."""
        text = message.part["text"]
        forms = {_without_preface(render(text)), _without_preface(text)}
        matches = [
            post
            for post in self._unedited(nonce)
            if int(post["id"]) > int(self.place.posted or 0)
            and bool(post.get("attachments")) == bool(message.file)
            and (post.get("nonce") == nonce or _without_preface(str(post.get("content"))) in forms)
        ]
        if matches:
            newest = matches[-1]
            follows_ours = message.index and self.place.posted
            if follows_ours or replied_to(newest) or newest.get("nonce") or self._is_since(newest, self.tried_at):
                return str(newest["id"])
            if self._is_since(newest, self.tried_at - SKEW):
                raise Refusal(CANNOT_TELL)
        return self._absent()

    def placeholder(self, nonce: str) -> str | None:
        """Its text may have changed since the try that we look for, but it always ends in one of our notices."""
        notices = settings.NOTICES
        signs = (notices.working, notices.waiting, notices.behind, notices.unfinished)
        endings = tuple(comparable(form) for sign in signs for form in (sign, render(sign)))
        for post in self._unedited(nonce):
            # A turn may have had an earlier one.
            is_ours = replied_to(post) and self._is_since(post, self.tried_at - SKEW)
            if post.get("nonce") or (is_ours and comparable(str(post.get("content"))).endswith(endings)):
                return str(post["id"])
        return self._absent()

    def with_buttons(self, question: str) -> list[str]:
        if not (found := [post["id"] for post in self.posts if has_buttons(post, question)]):
            self._absent()
        return found

    def _unedited(self, nonce: str) -> list[Json]:
        """Those that may be the one. An edited post had a receipt, and any other nonce or reply is another's."""
        return [
            post
            for post in self.posts
            if not post.get("edited_timestamp")
            and post.get("nonce") in (None, nonce)
            and replied_to(post) in (None, self.place.message)
        ]

    def _is_since(self, post: Json, instant: datetime) -> bool:
        return int(post["id"]) >= first_id_at(instant)

    def _absent(self) -> str | None:
        if not self.whole:
            raise Refusal(CANNOT_TELL)
        return None


def author_of(post: Json) -> str | None:
    match post:
        case {"author": {"id": str(id)}}:
            return id
    return None


def replied_to(post: Json) -> str | None:
    match post:
        case {"message_reference": {"message_id": str(id)}}:
            return id
    return None


def _without_preface(text: str) -> str:
    """An earlier try may have had another preface."""
    repeat, late = map(comparable, (settings.NOTICES.repeat, settings.NOTICES.late))
    return comparable(text).removeprefix(repeat).removeprefix(late)
