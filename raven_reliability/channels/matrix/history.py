"""Which of a room's events are new: all since the last /sync, but none from before we were invited."""

import json
from typing import Any

from raven_reliability.channels.matrix.api import Api, Json, dig
from raven_reliability.channels.matrix.events import REDACTION, Room
from raven_reliability.channels.matrix.rooms import ENCRYPTION, TOMBSTONE, is_encrypted

# We cannot read the last three, but their senders are owed a notice.
MESSAGES = ("m.room.message", "m.sticker", "m.room.encrypted", "m.poll.start", "org.matrix.msc3381.poll.start")
WANTED: dict[str, list[str]] = {"types": [*MESSAGES, "m.room.member", REDACTION, ENCRYPTION, TOMBSTONE]}


async def fill_gap(api: Api, room: str, timeline: Json, since: str) -> list[Any]:
    """What /sync left out before this timeline, the oldest first."""
    if not (timeline.get("limited") and timeline.get("prev_batch")):
        return []
    path = ("rooms", room, "messages")
    gap = api.backwards(*path, start=timeline["prev_batch"], to=since, filter=json.dumps(WANTED))
    return [event async for event in gap][::-1]


def our_join_index(events: list[Any], me: str) -> int | None:
    """Where we last joined. A change of display name is a `join` too, but follows another."""
    joins = [
        at
        for at, event in enumerate(events)
        if _membership(event, me) == "join" and _previous_membership(event) != "join"
    ]
    return joins[-1] if joins else None


async def before_joining(api: Api, room: str, join: Json, newest: str, first: str, upgraded: str | None) -> list[Any]:
    """What was written since we were invited or, uninvited, since the upgrade. Nothing from before the first start."""
    if not (oldest := first if _previous_membership(join) == "invite" else upgraded):
        return []
    events, before_join = [], False
    async for event in api.backwards("rooms", room, "messages", start=newest, to=oldest, filter=json.dumps(WANTED)):
        if not before_join:
            before_join = dig(event, "event_id") == join["event_id"]
        elif _membership(event, join["state_key"]):
            break
        else:
            events.append(event)
    return events[::-1]


async def load_room(api: Api, room_id: str, at: str) -> Room:
    """Members as of a token, so that a message replayed after a crash falls in the same conversation again."""
    room = Room(room_id, {})
    for event in (await api.call("GET", "rooms", room_id, "members", at=at, not_membership="leave")).get("chunk", []):
        room.apply(event)
    room.encrypted = await is_encrypted(api, room_id)
    return room


def _membership(event: Any, user: str) -> Any:
    ours = dig(event, "type") == "m.room.member" and dig(event, "state_key") == user
    return dig(event, "content", "membership") if ours else None


def _previous_membership(event: Any) -> Any:
    return dig(event, "unsigned", "prev_content", "membership")
