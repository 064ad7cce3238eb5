"""Make the call that one message of the outbox stands for."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import ClientError
from django.conf import settings

from outbox.transport import CANNOT_EDIT, Indicator, MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.pacing import Pacer, Rate
from raven_reliability.channels.slack.api import Answer, Api, Bot
from raven_reliability.channels.slack.looking import CannotTell, Look, tag
from raven_reliability.channels.slack.mrkdwn import escape, render
from raven_reliability.channels.slack.places import Place, is_ts

REACTION = "eyes"
MOST_BYTES = 4000  # chat.update refuses more, and chat.postMessage may split it
CONTENT = ("msg_", "invalid_blocks", "no_text", "markdown_text", "block_mismatch", "invalid_metadata", "metadata_")
UNEDITABLE = {"message_not_found", "cant_update_message", "edit_window_closed", "streaming_state_conflict"}
GONE = {"no_reaction", "message_not_found", "channel_not_found", "thread_not_found"}
SCOPE = {"missing_scope", "no_permission"}
THREAD_GONE = Outcome(outcome="rejected", code="thread_not_found")

# Slack's tiers, for each method and workspace. An indicator is placed no faster than it can be taken down.
EDITS, DELETIONS, PLACEHOLDERS = (Rate(name, 50, 60, burst=50) for name in ("edit", "delete", "placeholder"))
REACTIONS, REMOVALS = (Rate(name, 20, 60, burst=20) for name in ("react", "unreact"))


@dataclass(frozen=True, repr=False)
class Posting:
    message: Outgoing
    place: Place
    api: Api
    pacer: Pacer
    identify: Callable[[Api], Awaitable[Bot]]

    async def send(self) -> Outcome:
        match self.message.type, self.message.target:
            case MessageType.REACTION, _:
                return await self._paced(self._react, REACTIONS)
            case MessageType.CLEANUP, Indicator(type=MessageType.REACTION):
                return await self._paced(self._unreact, REMOVALS)
            case MessageType.CLEANUP, Indicator() as placeholder:
                return await self._paced(partial(self._delete, placeholder), DELETIONS)
            case _, Indicator(receipt=ts):
                return await self._paced(partial(self._edit, ts), EDITS)
        indicators = [PLACEHOLDERS] if self.message.type == MessageType.PROGRESS else []
        return await self._paced(self._post, Rate(f"post {self.place.channel}", 1, 1, burst=3), *indicators)

    async def find(self) -> Outcome | None:
        message = self.message
        try:
            look = await Look.at(
                self.place, self.api, await self.identify(self.api), message.key, message.first_tried_at
            )
            find = look.placeholder if message.type == MessageType.PROGRESS else look.ordered_message
            ts = find(message.part["text"])
        except CannotTell:
            return Outcome(outcome="unknown", code="cannot_tell")
        except Refusal as refusal:
            if refusal.code in SCOPE:
                return Outcome(outcome="unknown", code=refusal.code)
            return refusal.outcome.model_copy(update={"scope": None})  # a throttled read holds up no other queue
        if ts and look.place.thread_ts != self.place.thread_ts:  # it strayed to the top level
            return None if await self._delete_stray(ts) else Outcome(outcome="retry", code="stray_post")
        return self._posted(ts) if ts else None

    async def _paced(self, call: Callable[[], Awaitable[Outcome]], *rates: Rate) -> Outcome:
        return await self.pacer.send(self.message, rates, call)

    async def _post(self) -> Outcome:
        """Slack puts a reply to a deleted message at the top level. So ask first, and check where it landed."""
        if await self._thread_is_gone():
            return THREAD_GONE
        quiet = {"unfurl_links": False, "unfurl_media": False}  # or Slack would fetch whatever an agent links to
        answer = await self._send_text(
            "chat.postMessage", thread_ts=self.place.thread_ts, metadata=tag(self.message.key), **quiet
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

    async def _edit(self, ts: Any) -> Outcome:
        # An edit keeps the placeholder's tag. If it set its own and we then posted anew, a look would take the
        # placeholder, which is about to be deleted, for that post.
        answer = await self._send_text("chat.update", ts=ts, parse="none")  # by default, Slack parses an edit
        if answer.error in UNEDITABLE or answer.error.startswith(CONTENT):
            return CANNOT_EDIT
        return answer.outcome() if answer.error else self._posted(ts)

    async def _send_text(self, method: str, **arguments: Any) -> Answer:
        """If the rendered text is too long or is refused, the source goes as plain text, which is known to fit."""
        source, preface = self.message.part["text"], escape(self.message.preface)
        rendered = render(source)
        gap = "\n" if preface and rendered.startswith((">", "```")) else ""
        if rendered.strip() and len((text := preface + gap + rendered).encode()) <= MOST_BYTES - 100:
            answer = await self.api.call(method, channel=self.place.channel, text=text, **arguments)
            if not answer.error.startswith(CONTENT):
                return answer
            if "metadata" in answer.error:
                arguments["metadata"] = None
        plain = {"text": preface + escape(source), "mrkdwn": False if method == "chat.postMessage" else None}
        return await self.api.call(method, channel=self.place.channel, **plain, **arguments)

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

    async def _delete(self, placeholder: Indicator) -> Outcome:
        if not (ts := placeholder.receipt):
            try:
                bot = await self.identify(self.api)
                look = await Look.at(self.place, self.api, bot, placeholder.key, placeholder.first_tried_at)
                ts = look.leftover_placeholder(settings.NOTICES.working)
            except CannotTell:
                return Outcome(outcome="retry", code="cannot_tell")
            except Refusal as refusal:
                return _removed(Answer(refusal.code, retry_after=refusal.retry_after))
        return _removed(await self.api.call("chat.delete", channel=self.place.channel, ts=ts)) if ts else SENT


def _removed(answer: Answer) -> Outcome:
    if answer.error in SCOPE:  # only this cleanup waits for the scope to be granted
        return Outcome(outcome="blocked", code=answer.error, scope="conversation")
    return SENT if answer.error in GONE else answer.outcome()
