"""Join the rooms that an allowed sender invites us to, and those that replace ours in an upgrade."""

import asyncio
import time

from aiohttp import ClientError

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.matrix.api import Api, Json, dig
from raven_reliability.channels.matrix.rooms import TOMBSTONE, replacement_in
from raven_reliability.channels.strangers import Allows

JOIN_SECONDS = 10
JOIN_AGAIN_SECONDS = 60


class Joining:
    """/sync tells of an invitation or an upgrade once, so what is still to be done is kept in the cursor."""

    def __init__(self, api: Api, me: str, allows: Allows, cursor: Json) -> None:
        self.api, self.me, self.allows = api, me, allows
        self.join_at: dict[str, float] = dict.fromkeys(cursor.get("invited", []), 0)
        # For each: a server that is in it (`via`), and the token from which it is heard (`since`).
        self.successors: dict[str, Json] = dict(cursor.get("successors", {}))

    @property
    def cursor(self) -> Json:
        return {"invited": list(self.join_at), "successors": dict(self.successors)}

    def note(self, rooms: Json, since: str) -> None:
        """Take in the `rooms` of a /sync."""
        for updates in (rooms.get("join") or {}).values():
            for event in [*(dig(updates, "state", "events") or []), *(dig(updates, "timeline", "events") or [])]:
                is_tombstone = dig(event, "type") == TOMBSTONE and dig(event, "state_key") == ""
                room = replacement_in(dig(event, "content")) if is_tombstone else None
                if room and room not in (rooms.get("leave") or {}):
                    self.successors.setdefault(room, {"via": event["sender"].partition(":")[2], "since": since})
                    self.join_at[room] = 0
        for room, invitation in (rooms.get("invite") or {}).items():
            events = dig(invitation, "invite_state", "events") or []
            ours = [one for one in events if dig(one, "type") == "m.room.member" and dig(one, "state_key") == self.me]
            # Trust only the last. The inviter's server supplied the others, and could have made them up.
            # A stranger's invitation counts as a message, since we never join to see what they write.
            if room in self.successors or (ours and self.allows(dig(ours[-1], "sender"), room)):
                self.join_at[room] = 0

    def forget(self, rooms: Json) -> None:
        """Those that we have joined or left need nothing more."""
        for room in [*(rooms.get("join") or {}), *(rooms.get("leave") or {})]:
            self.join_at.pop(room, None)
            self.successors.pop(room, None)

    async def join(self) -> int:
        """Try those that are due. Returns how many invitations came to nothing."""
        due = [room for room, at in self.join_at.items() if at <= time.monotonic()]
        return sum(await asyncio.gather(*map(self._try, due)))

    async def _try(self, room: str) -> bool:
        """True if it is refused. A room on a server that is down must not stop us hearing the others."""
        self.join_at[room], refused = time.monotonic() + JOIN_AGAIN_SECONDS, False
        via = dig(self.successors, room, "via")
        try:
            async with asyncio.timeout(JOIN_SECONDS):
                await self.api.call("POST", "join", room, body={}, via=via, server_name=via)  # the name before 1.12
        except (ClientError, OSError):
            return False
        except Refusal as refusal:
            if not refusal.is_final:
                self.join_at[room] = time.monotonic() + (refusal.retry_after or JOIN_AGAIN_SECONDS)
                return False
            refused = room not in self.successors  # a private one is expected to refuse us until we are invited
        del self.join_at[room]
        return refused
