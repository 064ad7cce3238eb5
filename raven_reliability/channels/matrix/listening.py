"""Follow /sync. Its token is stored only after the messages before it, and reading consumes nothing."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from aiohttp import ClientError

from raven_reliability.channels.chat import Inlet
from raven_reliability.channels.matrix import history
from raven_reliability.channels.matrix.api import Api, Json, MatrixError, dig
from raven_reliability.channels.matrix.events import Room, read_message
from raven_reliability.channels.reading import UNREADABLE
from turns.incoming import Heard

POLL_SECONDS = 20
JOIN_SECONDS = 10
JOIN_AGAIN_SECONDS = 60
NOTHING = {"not_types": ["*"]}
ROOM_FILTER = {"timeline": {**history.WANTED, "limit": 20}, "state": NOTHING, "ephemeral": NOTHING}
FILTER = json.dumps({"presence": NOTHING, "account_data": NOTHING, "room": {**ROOM_FILTER, "account_data": NOTHING}})


class Sync:
    def __init__(self, api: Api, inlet: Inlet, me: str, allows: Callable[[str], bool], refusal: str) -> None:
        self.api, self.inlet, self.me, self.allows, self.refusal = api, inlet, me, allows, refusal
        stored = inlet.cursor if dig(inlet.cursor, "account") == me else {}
        self.since: str | None = stored.get("since")
        self.first: str = stored.get("first", "")  # the token of the first start: nothing before it is heard
        # /sync tells of an invitation once, so those still to be taken up are kept with the token.
        self.join_at: dict[str, float] = dict.fromkeys(stored.get("invited", []), 0)
        self.rooms: dict[str, Room] = {}
        self.skipped = 0

    async def run(self) -> None:
        await self._poll(0)  # at once, so that the channel is seen to be healthy
        while True:
            await self._poll(POLL_SECONDS)

    async def _poll(self, seconds: int) -> None:
        answer = await self.api.call("GET", "sync", since=self.since, timeout=seconds * 1000, filter=FILTER)
        if not isinstance(newest := answer.get("next_batch"), str):
            raise MatrixError(200)
        heard = []
        if self.since:
            for room_id, news in (dig(answer, "rooms", "join") or {}).items():
                heard += await self._hear(room_id, dig(news, "timeline") or {}, self.since, newest)
        self._note_invitations(answer)
        await self._join()
        self.since, self.first = newest, self.first or newest
        cursor = {"account": self.me, "since": newest, "first": self.first, "invited": list(self.join_at)}
        await self.inlet.accept(heard, cursor=cursor, skipped=self.skipped)
        self.skipped = 0

    async def _hear(self, room_id: str, timeline: Json, since: str, newest: str) -> list[Heard]:
        if not (timeline.get("events") or timeline.get("limited")):
            return []
        try:
            events = await history.fill_gap(self.api, room_id, timeline, since) + timeline.get("events", [])
            if (arrival := history.our_arrival(events, self.me)) is not None:
                earlier = await history.while_invited(self.api, room_id, events[arrival], newest, self.first)
                events = earlier + events[arrival:]
                self.rooms[room_id] = await history.load_room(self.api, room_id, newest)
            elif room_id not in self.rooms:
                self.rooms[room_id] = await history.load_room(self.api, room_id, since)
        except MatrixError as error:
            if not error.is_final:
                raise
            self.rooms.pop(room_id, None)  # we have been put out of it, and the other rooms must go on
            self.skipped += max(len(timeline.get("events", [])), 1)
            return []
        room = self.rooms[room_id]
        heard = [message for event in events if (message := self._read(room, event))]
        if room.encrypted and (arrival is not None or any(map(self._is_for_us, events))):
            await self.inlet.announce(room_id, "encrypted", self.refusal, {})
        return heard

    def _read(self, room: Room, event: Any) -> Heard | None:
        try:
            room.apply(event)
            if self._is_for_us(event) and not room.encrypted:
                return read_message(self.inlet.channel, self.me, room, event)
        except UNREADABLE:
            self.skipped += 1
        return None

    def _is_for_us(self, event: Any) -> bool:
        sender = dig(event, "sender")
        return dig(event, "type") in history.MESSAGES and sender != self.me and self.allows(sender)

    def _note_invitations(self, answer: Json) -> None:
        for room_id in dig(answer, "rooms", "leave") or {}:
            self.rooms.pop(room_id, None)
            self.join_at.pop(room_id, None)
        for room_id, invitation in (dig(answer, "rooms", "invite") or {}).items():
            events = dig(invitation, "invite_state", "events") or []
            ours = [one for one in events if dig(one, "type") == "m.room.member" and dig(one, "state_key") == self.me]
            if ours and self.allows(dig(ours[-1], "sender")):  # any before the last are the other server's word
                self.join_at[room_id] = 0

    async def _join(self) -> None:
        await asyncio.gather(*(self._try_to_join(room) for room, at in self.join_at.items() if at <= time.monotonic()))

    async def _try_to_join(self, room_id: str) -> None:
        """A room on a server that is down must not stop us hearing the others."""
        self.join_at[room_id] = time.monotonic() + JOIN_AGAIN_SECONDS
        try:
            async with asyncio.timeout(JOIN_SECONDS):
                await self.api.call("POST", "rooms", room_id, "join", body={})
        except (ClientError, OSError):
            return
        except MatrixError as error:
            if not error.is_final:
                self.join_at[room_id] = time.monotonic() + (error.wait or JOIN_AGAIN_SECONDS)
                return
            self.skipped += 1
        del self.join_at[room_id]
