"""Make the call that one message of the outbox stands for."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import MultipartWriter
from django.conf import settings

from outbox.base.files import time_limit
from outbox.ids import digest
from outbox.transport import CANNOT_EDIT, INDICATORS, Indicator, MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, Refusal
from raven_reliability.channels.chat import is_watched
from raven_reliability.channels.discord import buttons
from raven_reliability.channels.discord.api import PACED, Api, Json
from raven_reliability.channels.discord.looking import CANNOT_TELL, Look
from raven_reliability.channels.discord.places import Place
from raven_reliability.channels.discord.rendering import NO_PINGS, render, source
from raven_reliability.channels.transfers import PATIENCE_SECONDS, FileBody, seconds_tried

POST, EDIT = "POST /channels/{}/messages", "PATCH /channels/{}/messages/{}"
REACTION = "/channels/{}/messages/{}/reactions/👀/@me"
NO_PREVIEWS = 1 << 2  # or Discord would fetch whatever an agent links to
NONCE_SECONDS = 120  # Discord remembers a nonce for "a few minutes"
EDIT_WAIT_SECONDS = 5  # an ending waits no longer for its edit, and is posted anew
MOST_UPLOADS = 5
GONE = ("unknown_message", "unknown_channel")


@dataclass(frozen=True, repr=False)
class Posting:
    message: Outgoing
    place: Place
    api: Api
    identify: Callable[[], Awaitable[str]]

    async def send(self) -> Outcome:
        try:
            return await self._call()
        except Refusal as refusal:
            outcome, message = refusal.outcome, self.message
            if message.type == MessageType.CLEANUP and refusal.code in GONE:
                return SENT
            # A stored wait would hold up answers too. The bucket remembers it instead.
            is_draft = message.type == MessageType.PROGRESS and message.target and not outcome.scope
            if outcome.outcome == "retry" and (is_draft or (message.type in INDICATORS and refusal.code == PACED)):
                return Outcome(outcome="retry", code=refusal.code)
            return outcome

    async def find(self) -> Outcome | None:
        """While Discord surely remembers the nonce, posting again is the look: it answers with the earlier post."""
        message = self.message
        if 0 <= seconds_tried(message) < NONCE_SECONDS - time_limit(message.file):
            return None
        try:
            look = await self._look(message)
            is_placeholder = message.type == MessageType.PROGRESS
            found = look.placeholder(message.key) if is_placeholder else look.ordered_message(message, self._nonce)
        except Refusal as refusal:
            # An outage or a rate limit passes, so it is no reason for a mark.
            passes = refusal.outcome.outcome == "unknown" and refusal.outcome != CANNOT_TELL
            return refusal.outcome.model_copy(update={"outcome": "retry"}) if passes else refusal.outcome
        return self._posted(found) if found else None

    async def _call(self) -> Outcome:
        match self.message.type, self.message.target:
            case MessageType.REACTION, _:
                await self._react("PUT")
            case MessageType.CLEANUP, Indicator(type=MessageType.REACTION):
                await self._react("DELETE")
            case MessageType.CLEANUP, Indicator() as shown:
                return await self._remove(shown)
            case MessageType.CLEAR, None:
                pass
            case MessageType.PROGRESS, Indicator(receipt=id):
                async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS / 5):  # the answer waits for a draft in flight
                    return await self._edit(id)
            case _, Indicator() as placeholder:
                return await self._edit(placeholder.receipt) if is_watched(placeholder, self.message) else CANNOT_EDIT
            case _:
                return await self._post()
        return SENT

    @property
    def _nonce(self) -> str:
        """A placeholder is one post whatever it says. A notice that stands in for a file is another post."""
        message = self.message
        is_another = message.revision and message.type != MessageType.PROGRESS
        return digest(message.revision_key) if is_another else message.key

    async def _post(self) -> Outcome:
        message = self.message
        if message.file and message.unknowns >= MOST_UPLOADS and seconds_tried(message) > PATIENCE_SECONDS:
            return Outcome(outcome="rejected", code="upload_failed")  # the rest of its conversation waits behind it
        post: Json = {"nonce": self._nonce, "enforce_nonce": True, "flags": NO_PREVIEWS}
        if self.place.message and not message.index:  # it shows whom we answer, and a look knows the post by it
            reply = {"message_reference": {"message_id": self.place.message, "fail_if_not_exists": False}}
            try:
                return await self._say(partial(self._create, post | reply))
            except Refusal as refusal:
                if refusal.code not in ("cannot_reply", "invalid_form"):
                    raise
        return await self._say(partial(self._create, post))

    async def _create(self, post: Json, words: Json) -> Json:
        if not (file := self.message.file):
            return await self.api.one(POST, self.place.channel, spare=self._spare, json=post | words)
        form = MultipartWriter("form-data")
        described = post | words | {"attachments": [{"id": "0", "filename": file["name"]}]}
        form.append_json(described).set_content_disposition("form-data", name="payload_json")
        body = form.append_payload(FileBody(self.message))
        body.set_content_disposition("form-data", quote_fields=False, name="files[0]", filename=file["name"])
        return await self.api.one(POST, self.place.channel, data=form)

    async def _edit(self, id: Any) -> Outcome:
        try:
            return await self._say(
                lambda words: self.api.one(EDIT, self.place.channel, id, spare=self._spare, json=words)
            )
        except Refusal as refusal:
            is_ending = self.message.type != MessageType.PROGRESS
            is_slow = is_ending and refusal.code == PACED and (refusal.retry_after or 0) > EDIT_WAIT_SECONDS
            if refusal.is_final or refusal.code == "too_many_edits" or is_slow:
                return CANNOT_EDIT
            raise

    async def _say(self, call: Callable[[Json], Awaitable[Json]]) -> Outcome:
        """If Discord refuses the rendered text, the text goes as it was written."""
        message = self.message
        rendered, written = (form(message.part["text"], message.preface) for form in (render, source))
        words: Json = {"allowed_mentions": NO_PINGS}
        if message.choices:
            words["components"] = buttons.rows(message.key, message.choices)
        try:
            post = await call(words | {"content": rendered})
        except Refusal as refusal:
            if refusal.code != "invalid_form" or written == rendered:
                raise
            post = await call(words | {"content": written})
        return self._posted(post["id"])

    @property
    def _spare(self) -> int:
        """Progress leaves a bucket's last call to an answer."""
        return int(self.message.type == MessageType.PROGRESS)

    def _posted(self, id: str) -> Outcome:
        """Store the post's id, so that a look never mistakes it for a later chunk with the same text."""
        is_progress = self.message.type == MessageType.PROGRESS
        return Outcome(outcome="sent", receipt=id, context=None if is_progress else {"posted": id})

    async def _react(self, method: str) -> None:
        if not self.place.message:
            raise Refusal(Outcome(outcome="rejected", code="unknown_message"))
        await self.api.call(f"{method} {REACTION}", self.place.channel, self.place.message)

    async def _remove(self, shown: Indicator) -> Outcome:
        """Delete a placeholder, or take a question's buttons away. One with no receipt has to be looked for."""
        is_question, ids = shown.type == MessageType.QUESTION, [shown.receipt]
        if not shown.receipt:
            try:
                look = await self._look(shown)
                ids = look.with_buttons(shown.key) if is_question else [look.placeholder(shown.key)]
            except Refusal as refusal:
                if refusal.outcome != CANNOT_TELL:
                    raise
                return Outcome(outcome="blocked", code=refusal.code, scope="conversation")  # only this cleanup waits
        for id in filter(None, ids):
            if is_question:
                await self.api.call(EDIT, self.place.channel, id, json=buttons.NO_BUTTONS)
            else:
                await self.api.call("DELETE /channels/{}/messages/{}", self.place.channel, id)
        return SENT

    async def _look(self, sought: Outgoing | Indicator) -> Look:
        return await Look.at(self.place, self.api, await self.identify(), sought.first_tried_at)
