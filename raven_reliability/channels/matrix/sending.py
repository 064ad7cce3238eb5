"""One outgoing message, as calls to the homeserver."""

import asyncio
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from aiohttp import ClientError
from django.conf import settings

from outbox.base.http import NEVER_LEFT
from outbox.sending.calls import marked_as_repeat
from outbox.transport import CANNOT_EDIT, INDICATORS, Indicator, MessageType, Outcome, Outgoing
from raven_reliability.channels.answers import SENT, UNREADABLE_CONTEXT, Refusal
from raven_reliability.channels.matrix import media, notifying, rendering, rooms
from raven_reliability.channels.matrix.api import Api, Json, dig, string_in
from raven_reliability.channels.matrix.places import Place
from raven_reliability.channels.matrix.rendering import TAG
from raven_reliability.channels.transfers import upload_unseen

EYES = "👀"
# Synapse forgets a transaction id after 24 hours.
TRANSACTION_ID_LIFETIME = timedelta(hours=23)
CLOCK_SKEW = timedelta(minutes=10)
MOST_EVENTS_READ = 1000
DRAFT_SECONDS = 3  # the answer waits behind it
ENCRYPTED = Outcome(outcome="rejected", code="room_encrypted")
UPGRADED = Outcome(outcome="rejected", code="room_upgraded")
GOES_ROUND = Outcome(outcome="rejected", code="too_many_rounds")
WAITS_TO_JOIN = Outcome(outcome="blocked", code="room_upgraded", scope="conversation")


class CannotLook(Exception):
    pass


@dataclass(frozen=True)
class Send:
    api: Api
    message: Outgoing
    place: Place
    is_encrypted_notice: bool  # "I cannot read encrypted rooms", the only text that may go to such a room
    sender_is_named: bool  # in the configuration, and not only let in by "*"

    async def make(self) -> Outcome:
        message = self.message
        if message.type == MessageType.REACTION:
            return await self._check_room() or await self._react()
        if message.type in (MessageType.CLEANUP, MessageType.CLEAR):
            return await self._remove(message.target) if message.target else SENT
        if message.target:
            async with asyncio.timeout(DRAFT_SECONDS if message.type == MessageType.PROGRESS else None):
                return await self._check_room() or await self._edit(message.target.receipt)
        return await self._post()

    async def _check_room(self) -> Outcome | None:
        """None if the message may go into this room. If the room was upgraded, a post is sent to its successor.

        We ask the server each time, because the listener may be behind or in another worker.
        """
        is_indicator, room = self.message.type in INDICATORS, self.place.room
        try:
            async with asyncio.timeout(settings.SEND_TIMEOUT_SECONDS * 2 / 3):
                successor = await rooms.successor_of(self.api, room)
                encrypted = await rooms.is_encrypted(self.api, room)
        except rooms.NotJoinedYet:
            return UPGRADED if is_indicator else WAITS_TO_JOIN
        except NEVER_LEFT:
            raise
        except (ClientError, OSError):  # nothing was sent, so the outcome is not unknown
            return Outcome(outcome="retry", code="connection_lost")
        except Refusal as refusal:
            if refusal.outcome.outcome != "unknown":
                raise
            return Outcome(outcome="retry", code=refusal.code, retry_after=refusal.retry_after)
        if not successor:
            return ENCRYPTED if encrypted and not self.is_encrypted_notice else None
        if is_indicator or self.message.target:
            return UPGRADED if is_indicator else CANNOT_EDIT
        return await replace(self, place=Place(successor, sender=self.place.sender))._post()

    async def _react(self) -> Outcome:
        if not self.place.event:
            return UNREADABLE_CONTEXT
        relation = {"rel_type": "m.annotation", "event_id": self.place.event, "key": EYES}
        try:
            return await self._put("send", "m.reaction", self.message.key, body={"m.relates_to": relation})
        except Refusal as refusal:
            if refusal.code != "M_DUPLICATE_ANNOTATION":
                raise
            return SENT  # it shows, and its cleanup will look for it

    async def _post(self) -> Outcome:
        """The server drops a repeat by its transaction id, but forgets ids after a day and with a new login.

        So a repeat searches the room first. This is not the outbox's `look` policy, which would delay each repeat
        until the earlier try can no longer land, and mark it whenever a search fails. The id makes both needless.
        """
        message = self.message
        if message.file and not message.step:
            return await self._check_room() or await upload_unseen(
                message, media.upload(self.api, message, message.file)
            )
        if message.maybe_sent:
            try:
                if event_id := await self._find_post(message.key, message.first_tried_at):
                    return Outcome(outcome="sent", receipt=event_id)
            except CannotLook:
                if datetime.now(UTC) - message.first_tried_at > TRANSACTION_ID_LIFETIME:
                    message = marked_as_repeat(message)
        if outcome := await self._check_room():
            return outcome
        extra = {TAG: message.key, **self.place.relation}
        if message.file:
            if await notifying.must_withhold_files(self.api, self.place, self.sender_is_named):
                return GOES_ROUND
            body = media.content(message, message.file) | extra | notifying.mention(message, self.place)
            return await self._put("send", "m.room.message", message.key, body=body)
        extra |= await notifying.fields(self.api, message, self.place, self.sender_is_named)
        return await self._send_text(message.key, *(content | extra for content in _contents(message)))

    async def _edit(self, event_id: str) -> Outcome:
        try:
            # The server accepts an edit of a redacted event, but no client shows it.
            if not dig(await self.api.call("GET", "rooms", self.place.room, "event", event_id), "content", "body"):
                return CANNOT_EDIT
            # An id for each text, and never that of a post. The server would drop any other as a repeat.
            edits = (rendering.as_edit(content, event_id) for content in _contents(self.message))
            await self._send_text(f"{self.message.revision_key}.edit", *edits)
        except Refusal as refusal:
            if not refusal.is_final:
                raise
            return CANNOT_EDIT
        return Outcome(outcome="sent", receipt=event_id)

    async def _send_text(self, transaction: str, formatted: Json, plain: Json) -> Outcome:
        if rendering.fits(formatted):
            try:
                return await self._put("send", "m.room.message", transaction, body=formatted)
            except Refusal as refusal:
                if refusal.status not in (400, 413):
                    raise
        return await self._put("send", "m.room.message", transaction, body=plain)

    async def _remove(self, indicator: Indicator) -> Outcome:
        try:
            event_id = indicator.receipt or await self._find_indicator(indicator)
            return await self._put("redact", event_id, self.message.key, body={}) if event_id else SENT
        except CannotLook:
            return Outcome(outcome="rejected", code="cannot_look")
        except Refusal as refusal:
            # An upgrade closes the old room to us, and clients put it out of sight.
            closed = refusal.code == "M_FORBIDDEN" and await rooms.named_successor(self.api, self.place.room)
            if refusal.code != "M_NOT_FOUND" and not closed:
                raise
            return SENT

    async def _put(self, *path: str, body: Json) -> Outcome:
        answer = await self.api.call("PUT", "rooms", self.place.room, *path, body=body)
        return Outcome(outcome="sent", receipt=string_in(answer, "event_id"))

    async def _find_indicator(self, indicator: Indicator) -> str | None:
        """Search for its event id. Sending it again would also give the id, but could show it after the ending."""
        if indicator.type == MessageType.PROGRESS:
            return await self._find_post(indicator.key, indicator.first_tried_at)
        if not self.place.event:
            return None
        me, path = await self.api.whoami(), ("relations", self.place.event, "m.annotation", "m.reaction")
        async for event in self.api.backwards("rooms", self.place.room, *path, version="v1"):
            if dig(event, "sender") == me and dig(event, "content", "m.relates_to", "key") == EYES:
                return str(event["event_id"])
        return None

    async def _find_post(self, key: str, tried_at: datetime) -> str | None:
        ours = json.dumps({"senders": [await self.api.whoami()], "types": ["m.room.message"]})
        earliest, read = (tried_at - CLOCK_SKEW).timestamp() * 1000, 0
        try:
            async for event in self.api.backwards("rooms", self.place.room, "messages", filter=ours):
                if dig(event, "content", TAG) == key:
                    return str(event["event_id"])
                if event["origin_server_ts"] < earliest:
                    break
                if (read := read + 1) >= MOST_EVENTS_READ:
                    raise CannotLook
        except Refusal as refusal:
            if not refusal.is_final:
                raise
            raise CannotLook from None
        return None


def _contents(message: Outgoing) -> tuple[Json, Json]:
    text = message.part["text"]
    return rendering.formatted(message.preface, text), rendering.plain(message.preface, text)
