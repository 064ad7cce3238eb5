"""What a room's state says about sending to it: whether it is encrypted, and whether another has replaced it."""

import re
from typing import Any

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.matrix.api import Api, Json, dig

ENCRYPTION, TOMBSTONE = "m.room.encryption", "m.room.tombstone"
ROOM_ID = re.compile(r"![\w.:=\[\]+~-]{1,254}", re.ASCII)


class NotJoinedYet(Exception):
    pass


async def is_encrypted(api: Api, room: str) -> bool:
    return await _state(api, room, ENCRYPTION) is not None


async def named_successor(api: Api, room: str) -> str | None:
    return replacement_in(await _state(api, room, TOMBSTONE))


def replacement_in(tombstone: Any) -> str | None:
    room = dig(tombstone, "replacement_room")
    return room if isinstance(room, str) and ROOM_ID.fullmatch(room) else None


async def successor_of(api: Api, room: str) -> str | None:
    """A tombstone can name any room, so it counts only if that room names this one in return."""
    if not (successor := await named_successor(api, room)):
        return None
    if successor not in (await api.call("GET", "joined_rooms")).get("joined_rooms", []):
        raise NotJoinedYet
    return successor if dig(await _state(api, successor, "m.room.create"), "predecessor", "room_id") == room else None


async def _state(api: Api, room: str, type: str) -> Json | None:
    try:
        return await api.call("GET", "rooms", room, "state", type, "")
    except Refusal as refusal:
        if refusal.code != "M_NOT_FOUND":
            raise
        return None
