"""Make the call that one message of the outbox stands for."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import ClientError
from django.conf import settings

from outbox.transport import CANNOT_EDIT, Indicator, MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.chat import is_watched
from raven_reliability.channels.pacing import Pacer, Rate
from raven_reliability.channels.slack.api import Answer, Api, Bot
from raven_reliability.channels.slack.looking import CannotTell, Look, tag
from raven_reliability.channels.slack.places import Place, is_ts
from raven_reliability.channels.slack.words import CONTENT, Words

REACTION = "eyes"
UNEDITABLE = {"message_not_found", "cant_update_message", "edit_window_closed", "streaming_state_conflict"}
GONE = {"no_reaction", "message_not_found", "channel_not_found", "thread_not_found"}
SCOPE = {"missing_scope", "no_permission"}
THREAD_GONE = Outcome(outcome="rejected", code="thread_not_found")
PAUSED = Outcome(outcome="retry", code="ratelimited")

# Slack's tiers, for each method and workspace. An indicator is placed no faster than it can be taken down.
EDITS, DELETIONS, PLACEHOLDERS = (Rate(name, 50, 60, burst=50) for name in ("edit", "delete", "placeholder"))
REACTIONS, REMOVALS = (Rate(name, 20, 60, burst=20) for name in ("react", "unreact"))
DRAFTS = Rate("draft", 30, 60, burst=10)  # their share of the edits. The rest is kept for answers


@dataclass
class Pause:
    """Slack's Retry-After for a draft. It is not stored, since the stored one would hold up answers too."""

    ends_at: float = 0

    @property
    def is_on(self) -> bool:
        return time.monotonic() < self.ends_at


@dataclass(frozen=True, repr=False)
class Posting:
    message: Outgoing
    place: Place
    api: Api
    pacer: Pacer
    edit_pause: Pause
    identify: Callable[[Api], Awaitable[Bot]]

    async def send(self) -> Outcome:
        match self.message.type, self.message.target:
            case MessageType.REACTION, _:
                return await self._paced(self._react, REACTIONS)
            case MessageType.CLEANUP, Indicator(type=MessageType.REACTION):
                return await self._paced(self._unreact, REMOVALS)
            case MessageType.CLEANUP, Indicator(type=MessageType.QUESTION) as question:
                return await self._paced(partial(self._remove, self._retire, question), EDITS)
            case MessageType.CLEANUP, Indicator() as placeholder:
                return await self._paced(partial(self._remove, self._delete, placeholder), DELETIONS)
            case MessageType.PROGRESS, Indicator(receipt=ts):
                return PAUSED if self.edit_pause.is_on else await self._paced(partial(self._redraw, ts), DRAFTS, EDITS)
            case _, Indicator(receipt=ts) as placeholder:
                if self.edit_pause.is_on or not is_watched(placeholder, self.message):
                    return CANNOT_EDIT
                return await self._paced(partial(self._edit, ts), EDITS)
        indicators = [PLACEHOLDERS] if self.message.type == MessageType.PROGRESS else []
        return await self._paced(self._post, self._posts, *indicators)

    async def find(self) -> Outcome | None:
        message = self.message
        try:
            look = await self._look(message)
            is_placeholder = message.type == MessageType.PROGRESS
            ts = look.placeholder() if is_placeholder else look.ordered_message(message.part["text"])
        except CannotTell:
            return Outcome(outcome="unknown", code="cannot_tell")
        except Refusal as refusal:
            if refusal.code in SCOPE:
                return Outcome(outcome="unknown", code=refusal.code)
            return refusal.outcome.model_copy(update={"scope": None})  # a throttled read holds up no other queue
        if ts and look.place.thread_ts != self.place.thread_ts:  # it strayed to the top level
            return None if await self._delete_stray(ts) else Outcome(outcome="retry", code="stray_post")
        return self._posted(ts) if ts else None

    @property
    def _posts(self) -> Rate:
        return Rate(f"post {self.place.channel}", 1, 1, burst=3)

    async def _look(self, sought: Outgoing | Indicator) -> Look:
        return await Look.at(self.place, self.api, await self.identify(self.api), sought.key, sought.first_tried_at)

    async def _paced(self, call: Callable[[], Awaitable[Outcome]], *rates: Rate) -> Outcome:
        return await self.pacer.send(self.message, rates, call)

    async def _post(self) -> Outcome:
        """Slack puts a reply to a deleted message at the top level. So ask first, and check where it landed."""
        if await self._thread_is_gone():
            return THREAD_GONE
        quiet = {"unfurl_links": False, "unfurl_media": False}  # or Slack would fetch whatever an agent links to
        answer = await self._say(
            "chat.postMessage", thread_ts=self.place.thread_ts, metadata=tag(self.message), **quiet
        )
        if answer.error:
            return answer.outcome()
        ts, post = answer.body.get("ts"), answer.body.get("message")
        if not is_ts(ts):
            return Answer("unreadable_answer").outcome()
        if self.place.thread_ts and isinstance(post, dict) and not post.get("thread_ts"):
            # After an unknown outcome we look, which finds it again.
            return THREAD_GONE if await self._delete_stray(ts) else Outcome(outcome="unknown", code="stray_post")
        return self._posted(ts)

    async def _thread_is_gone(self) -> bool:
        """This call needs no scope, and spends none of the few reads that Slack allows. Its failure stops no post."""
        if not self.place.thread_ts:
            return False
        with suppress(ClientError, OSError):
            async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS / 5):
                root = {"channel": self.place.channel, "message_ts": self.place.thread_ts}
                return (await self.api.call("chat.getPermalink", **root)).error == "message_not_found"
        return False

    async def _delete_stray(self, ts: Any) -> bool:
        """Delete a post that landed at the top level. Returns False if deleting is worth another try."""
        answer = await self.api.call("chat.delete", channel=self.place.channel, ts=ts)
        return answer.outcome().outcome in ("sent", "rejected")

    def _posted(self, ts: Any) -> Outcome:
        """Store the post's time, so that a look never mistakes it for a later chunk with the same text."""
        progress = self.message.type == MessageType.PROGRESS
        return Outcome(outcome="sent", receipt=ts, context=None if progress else {"posted_ts": ts})

    async def _redraw(self, ts: Any) -> Outcome:
        async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS / 5):  # the answer waits for a draft in flight
            outcome = await self._edit(ts)
        if not outcome.retry_after:
            return outcome
        self.edit_pause.ends_at = time.monotonic() + outcome.retry_after
        return Outcome(outcome=outcome.outcome, code=outcome.code)

    async def _edit(self, ts: Any) -> Outcome:
        # An edit keeps the placeholder's tag. If it set its own and we then posted anew, a look would take the
        # placeholder, which is about to be deleted, for that post.
        answer = await self._say("chat.update", ts=ts)
        if answer.error in UNEDITABLE or answer.error.startswith(CONTENT):
            return CANNOT_EDIT
        return answer.outcome() if answer.error else self._posted(ts)

    async def _say(self, method: str, **arguments: Any) -> Answer:
        words = Words(self.message.part["text"], self.message.preface, self.message.key, self.message.choices)
        return await words.send(self.api, method, channel=self.place.channel, **arguments)

    async def _react(self) -> Outcome:
        answer = await self._reaction("reactions.add")
        if answer.error in SCOPE:  # replies do not need this scope, so do not hold the channel
            return Outcome(outcome="rejected", code=answer.error)
        return SENT if answer.error == "already_reacted" else answer.outcome()

    async def _unreact(self) -> Outcome:
        return _removed(await self._reaction("reactions.remove"))

    async def _reaction(self, method: str) -> Answer:
        if not self.place.ts:
            return Answer("message_not_found")
        return await self.api.call(method, channel=self.place.channel, timestamp=self.place.ts, name=REACTION)

    async def _remove(self, remove: Callable[[Indicator], Awaitable[Outcome]], target: Indicator) -> Outcome:
        """One with no receipt has to be looked for, which may fail."""
        try:
            return await remove(target)
        except CannotTell:
            return Outcome(outcome="retry", code="cannot_tell")
        except Refusal as refusal:
            return _removed(Answer(refusal.code, retry_after=refusal.retry_after))

    async def _delete(self, placeholder: Indicator) -> Outcome:
        ts = placeholder.receipt or (await self._look(placeholder)).leftover_placeholder()
        return _removed(await self.api.call("chat.delete", channel=self.place.channel, ts=ts)) if ts else SENT

    async def _retire(self, question: Indicator) -> Outcome:
        """Take the buttons away, and keep the words."""
        words = Words(question.part["text"])
        for ts in [question.receipt] if question.receipt else (await self._look(question)).with_buttons():
            answer = await words.send(self.api, "chat.update", channel=self.place.channel, ts=ts, blocks=[])
            if (outcome := _removed(answer)) != SENT:
                return outcome
        return SENT


def _removed(answer: Answer) -> Outcome:
    if answer.error in SCOPE:  # only this cleanup waits for the scope to be granted
        return Outcome(outcome="blocked", code=answer.error, scope="conversation")
    return SENT if answer.error in GONE else answer.outcome()
