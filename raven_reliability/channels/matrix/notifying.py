"""Notify a sender of an ending or a question, but never keep another bot talking.

No notice notifies, even with a mention, so these go as `m.text`. Bots answer that, and one that answers with `m.text`
looks like a person. So after many rounds in a row an ending goes as a notice, which bots leave unanswered. The rounds
are counted in the room's own history, so no restart forgets them.
"""

import asyncio
import json
from contextlib import suppress

from aiohttp import ClientError

from outbox.transport import MessageType, Outgoing
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.matrix.api import Api, Json, dig
from raven_reliability.channels.matrix.media import FILES
from raven_reliability.channels.matrix.places import Place
from raven_reliability.channels.matrix.rendering import TAG

QUIET_FOR = "raven_reliability.quiet_for"  # on a notice that would have notified this sender
MOST_ROUNDS = 20
HASTY_ROUND = 4  # what a round counts for when someone whom only "*" lets in answers faster than people read
HASTY_MILLISECONDS = 5_000
SETTLED_MILLISECONDS = 15_000  # until then, a bot may still be answering earlier messages of ours
PAUSE_MILLISECONDS = 600_000  # it ends a row of rounds
LOOK_SECONDS = 2
MOST_EVENTS_READ = 2000
MESSAGES = json.dumps({"types": ["m.room.message"]})


async def fields(api: Api, message: Outgoing, place: Place, sender_is_named: bool) -> Json:
    """What to change in the content of a post of words."""
    if not (mentions := mention(message, place)):
        return {}
    if await _has_gone_round(api, place, sender_is_named, MOST_ROUNDS):
        return {QUIET_FOR: place.sender}
    return {"msgtype": "m.text", **mentions}


def mention(message: Outgoing, place: Place) -> Json:
    """Empty unless it is to notify. Only the last part does, so that a long answer does so once."""
    needs_its_sender = message.final or message.type in (MessageType.QUESTION, MessageType.NOTICE)
    if not (place.sender and needs_its_sender and message.index == message.count - 1):
        return {}
    # Many people mute a group but for mentions.
    return {"m.mentions": {"user_ids": [place.sender]} if place.thread else {}}


async def must_withhold_files(api: Api, place: Place, sender_is_named: bool) -> bool:
    """A file cannot be a notice, so bots answer each one. To lose one costs a person more, so it takes more rounds."""
    return bool(place.sender) and await _has_gone_round(api, place, sender_is_named, 2 * MOST_ROUNDS)


async def _has_gone_round(api: Api, place: Place, sender_is_named: bool, most: int) -> bool:
    with suppress(Refusal, ClientError, OSError):  # the next ending looks again
        async with asyncio.timeout(LOOK_SECONDS):
            return await _goes_round(api, place, sender_is_named, most)
    return False


async def _goes_round(api: Api, place: Place, sender_is_named: bool, most: int) -> bool:
    """A round is a notifying message of ours, and then the sender's next. We read them from the latest back."""
    rounds = read = 0
    answered_at = None  # the sender's earliest message that we have come to, since the round after this one
    unprompted_at = 0  # their latest that followed a quiet ending, which a bot would have left unanswered
    latest_at = 0
    beside_quiet = False  # the sender wrote nothing between this event and a quiet ending
    async for event in api.backwards("rooms", place.room, "messages", filter=MESSAGES):
        at, content = event["origin_server_ts"], event["content"]
        if (read := read + 1) > MOST_EVENTS_READ or (answered_at and answered_at - at > PAUSE_MILLISECONDS):
            return False
        if event["sender"] == place.sender:
            if content and content.get("msgtype") != "m.notice" and not dig(content, "m.new_content"):
                answered_at, latest_at, beside_quiet = at, latest_at or at, False
        elif content.get(QUIET_FOR) == place.sender:
            unprompted_at, beside_quiet = unprompted_at or latest_at, True
        elif answered_at and TAG in content and content.get("msgtype") in ("m.text", *FILES):
            was_prompted = beside_quiet and content["msgtype"] in FILES
            if unprompted_at - at > SETTLED_MILLISECONDS and not was_prompted:
                return False
            rounds += HASTY_ROUND if answered_at - at < HASTY_MILLISECONDS and not sender_is_named else 1
            if rounds >= most:
                return True
            answered_at, unprompted_at, latest_at = None, 0, 0
    return False
