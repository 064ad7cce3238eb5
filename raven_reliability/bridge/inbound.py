"""Store each message before its adapter moves on. Nothing is dropped: a failure is waited out, or answered."""

import asyncio
import hashlib
import json
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from raven_reliability.bridge.forwarding import Forwarder
from raven_reliability.bridge.host import Host, Inbound, Place
from raven_reliability.bridge.ledger import Entry, Ledger
from raven_reliability.bridge.names import channel_name
from raven_reliability.client import Client, File, Refused
from raven_reliability.client.connection import BAD_INPUT

log = logging.getLogger("raven_reliability.bridge")

Answer = TypeVar("Answer")

RESTART, STOPS = "/restart", ("/stop", "!stop")
RAVENS_COMMANDS = ("/new", "/help")
MISCONFIGURED_SECONDS = 5
MAX_EXTRAS_BYTES = 32 * 1024
REFUSAL = "I cannot take this message: it is too long, or has too many attachments."
BACKGROUND_STOPPED = "I did have work under way in the background, and have stopped it. Some of it may be done."


async def retry_until_allowed(call: Callable[[], Awaitable[Answer]]) -> Answer:
    """If the service no longer knows our token or channel, keep trying until its operator fixes that."""
    while True:
        try:
            return await call()
        except Refused as refusal:
            if refusal.status in (*BAD_INPUT, 409):
                raise
            log.warning("The service refuses us (%s); check its config.toml. Trying again.", refusal.code)
            await asyncio.sleep(MISCONFIGURED_SECONDS)


class Latest(NamedTuple):
    turn_id: str
    at: float  # monotonic


class Intake:
    def __init__(self, client: Client, agent: str, host: Host, ledger: Ledger) -> None:
        self.client, self.agent, self.host, self.ledger = client, agent, host, ledger
        # Apart, so that a slow upload holds up nobody's message.
        self.inward, self.outward = Forwarder(ledger, self._accept), Forwarder(ledger, self._announce)
        self.latest: dict[tuple[str, str], Latest] = {}  # by `Place.key`
        self.on_cancelled: Callable[[str], None] = lambda turn_id: None

    async def accept(self, message: Inbound) -> bool:
        """Returns whether the service has it yet."""
        key, place = _short(message.message_id or uuid.uuid4().hex), storable(message.place)
        return await self.inward.forward(Entry(key, place, message.text, message.files, message.sender))

    async def announce(self, place: Place, text: str, file: str | None = None) -> None:
        """A file has been copied by the time this returns, so Raven may then delete it."""
        await self.outward.forward(Entry(uuid.uuid4().hex, storable(place), text, [file] if file else []))
        if file:
            await self.outward.caught_up(place)

    async def stop_background_work(self, place: Place) -> None:
        """The service knows nothing of that work, so its own answer may be that there is nothing to stop."""
        if await self.host.stop_background_work(place):
            await self.announce(place, BACKGROUND_STOPPED)

    async def _accept(self, entry: Entry) -> None:
        place, command = entry.place, entry.text.strip().lower()
        channel = channel_name(self.agent, place.adapter)
        # /restart is stored as a turn, so that a redelivery cannot restart us twice. It has a conversation of its
        # own, so that it does not queue behind a stuck turn.
        conversation = f"{place.conversation} {RESTART}" if command == RESTART else place.conversation
        try:
            status: Any = await retry_until_allowed(
                lambda: self.client.accept(
                    channel,
                    _short(conversation),
                    entry.key,
                    entry.text,
                    sender=_short(entry.sender or ""),
                    origin="user",
                    attachments=[{"path": path} for path in entry.files],
                    context=place.context,
                    place=entry.key if command in RAVENS_COMMANDS else "",  # merged, they would be only words
                )
            )
        except Refused as refusal:
            if refusal.status == 409:  # a redelivery that differs, as a file is saved under a new name each time
                await self.host.stop_typing(place)
            else:
                await self._announce(Entry(f"refused {entry.key}", place, REFUSAL))
            return
        if status["reason"] == "command" and command in STOPS:
            await self._stop_the_rest(channel, place, before=status["accepted_at"])
        elif status["state"] == "accepted":
            self.latest[place.key] = Latest(status["id"], time.monotonic())
        if status["delivery"]["state"] == "delivered":  # a redelivery, which no reply will follow
            await self.host.stop_typing(place)

    async def _announce(self, entry: Entry) -> None:
        place, attachments = entry.place, [File(path) for path in entry.files]
        channel, conversation = channel_name(self.agent, place.adapter), _short(place.conversation)
        try:
            await retry_until_allowed(
                lambda: self.client.announce(
                    channel, conversation, _short(entry.key), entry.text, attachments=attachments, context=place.context
                )
            )
        except Refused as refusal:
            log.warning("A message for %s was refused (%s).", channel, refusal.code)

    async def _stop_the_rest(self, channel: str, place: Place, before: str) -> None:
        """The service stops the sender's own turns. In Raven, /stop means all that the chat has under way."""
        query = urlencode({"channel": channel, "conversation": _short(place.conversation), "limit": 200})
        for turn in (await retry_until_allowed(lambda: self.client.call("GET", f"/turns?{query}")))["items"]:
            under_way = turn["state"] in ("accepted", "running") or turn["reason"] == "question"
            if under_way and datetime.fromisoformat(turn["accepted_at"]) <= datetime.fromisoformat(before):
                with suppress(Refused):  # it has just ended
                    turn = await self.client.call("POST", f"/turns/{turn['id']}/cancel", {"runs": turn["runs"]})
            if turn["state"] == "cancelled":
                self.on_cancelled(turn["id"])
        await self.stop_background_work(place)


def storable(place: Place) -> Place:
    """Extras are an adapter's own objects. They must never be the reason that a message is refused."""
    try:
        encoded = json.dumps(place.extras, default=str, skipkeys=True, allow_nan=False)
    except ValueError:
        encoded = "{}"
    return replace(place, extras=json.loads(encoded) if len(encoded) <= MAX_EXTRAS_BYTES else {})


def _short(value: str) -> str:
    return value if len(value) <= 500 else hashlib.sha256(value.encode(errors="replace")).hexdigest()
