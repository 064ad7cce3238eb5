"""Follow /sync. Its token is stored only after the messages before it, and reading consumes nothing."""

import json
import random
from typing import Any

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Inlet
from raven_reliability.channels.matrix import history
from raven_reliability.channels.matrix.api import Api, Json, dig, string_in
from raven_reliability.channels.matrix.events import REDACTION, Room, read_deletion, read_message
from raven_reliability.channels.matrix.joining import Joining
from raven_reliability.channels.matrix.rooms import ENCRYPTION, TOMBSTONE
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.strangers import Allows
from turns.intake.incoming import Heard

POLL_SECONDS = 20
NOTHING = {"not_types": ["*"]}
ROOM_FILTER = {
    "timeline": {**history.WANTED, "limit": 20},
    "state": {"types": [TOMBSTONE]},
    "ephemeral": NOTHING,
    "account_data": NOTHING,
    "include_leave": True,
}
FILTER = json.dumps({"presence": NOTHING, "account_data": NOTHING, "room": ROOM_FILTER})


class Sync:
    def __init__(self, api: Api, inlet: Inlet, me: str, allows: Allows, encrypted_notice: str) -> None:
        self.api, self.inlet, self.me, self.allows = api, inlet, me, allows
        self.encrypted_notice = encrypted_notice
        stored = inlet.cursor if dig(inlet.cursor, "account") == me else {}
        self.since: str | None = stored.get("since")
        self.first: str = stored.get("first", "")  # the token of the first start: nothing before it is heard
        self.allowed: str | None = stored.get("allowed")
        self.joining = Joining(api, me, allows, stored)
        self.rooms: dict[str, Room] = {}
        self.skipped = 0

    async def run(self, allowed: str) -> None:
        """`allowed` is a digest of `allow_from`. When it changes, invitations that we ignored are considered again."""
        if self.since and allowed != self.allowed:
            # Only a first /sync lists them. Synapse would answer one just like the last from its cache.
            rooms, _ = await self._sync(None, milliseconds=random.randint(1, 1000))
            self.joining.note(rooms, self.since)
        self.allowed = allowed
        await self._poll(0)  # at once, so that the channel is seen to be healthy
        while True:
            await self._poll(POLL_SECONDS)

    async def _sync(self, since: str | None, milliseconds: int) -> tuple[Json, str]:
        answer = await self.api.call("GET", "sync", since=since, timeout=milliseconds, filter=FILTER)
        return answer.get("rooms") or {}, string_in(answer, "next_batch")

    async def _poll(self, seconds: int) -> None:
        rooms, newest = await self._sync(self.since, seconds * 1000)
        self.joining.note(rooms, self.since or newest)
        heard = []
        if self.since:
            for room_id, updates in (rooms.get("join") or {}).items():
                heard += await self._hear(room_id, dig(updates, "timeline") or {}, self.since, newest)
        for room_id in rooms.get("leave") or {}:
            self.rooms.pop(room_id, None)
        self.joining.forget(rooms)
        self.skipped += await self.joining.join()
        self.since, self.first = newest, self.first or newest
        cursor = {"account": self.me, "since": newest, "first": self.first, "allowed": self.allowed}
        await self.inlet.accept(heard, cursor=cursor | self.joining.cursor, skipped=self.skipped)
        self.skipped = 0

    async def _hear(self, room_id: str, timeline: Json, since: str, newest: str) -> list[Heard]:
        if not (timeline.get("events") or timeline.get("limited")):
            return []
        try:
            events = await history.fill_gap(self.api, room_id, timeline, since) + timeline.get("events", [])
            if (joined_at := history.our_join_index(events, self.me)) is not None:
                upgraded = dig(self.joining.successors, room_id, "since")
                earlier = await history.before_joining(
                    self.api, room_id, events[joined_at], newest, self.first, upgraded
                )
                events = earlier + events[joined_at:]
                self.rooms[room_id] = await history.load_room(self.api, room_id, newest)
            elif room_id not in self.rooms:
                self.rooms[room_id] = await history.load_room(self.api, room_id, since)
        except Refusal as refusal:
            if not refusal.is_final:
                raise
            self.rooms.pop(room_id, None)  # we have been put out of it, and the other rooms must go on
            self.skipped += max(len(timeline.get("events", [])), 1)
            return []
        room = self.rooms[room_id]
        heard = [message for event in events if (message := self._read(room, event))]
        needs_notice = any(self._is_for_us(event) or dig(event, "type") == ENCRYPTION for event in events)
        if room.encrypted and (needs_notice or joined_at is not None):
            await self.inlet.announce(room_id, "encrypted", self.encrypted_notice, {})
        return heard

    def _read(self, room: Room, event: Any) -> Heard | None:
        try:
            room.apply(event)
            if event.get("type") == REDACTION and event["sender"] != self.me:
                return read_deletion(self.inlet.channel, room, event)
            if self._is_for_us(event) and not room.encrypted:
                return read_message(self.inlet.channel, self.me, room, event)
        except UNREADABLE:
            self.skipped += 1
        return None

    def _is_for_us(self, event: Any) -> bool:
        sender = dig(event, "sender")
        is_an_edit = dig(event, "content", "m.relates_to", "rel_type") == "m.replace"
        new_message = "" if is_an_edit else str(dig(event, "event_id"))
        return dig(event, "type") in history.MESSAGES and sender != self.me and self.allows(sender, new_message)
