"""WeCom: a reply needs the id of a request from its chat, which the adapter forgets at a restart."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.adapters import Adapter, held_if_rejected
from raven_reliability.bridge.internals.hooks import hook, require
from raven_reliability.bridge.internals.watch import posting
from raven_reliability.client import Outcome

THROTTLED = ("-1", "45009", "45033", "846607")
NOT_SUBSCRIBED = "846609"  # WeCom has dropped this connection


class Wecom(Adapter):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        require(channel, "_frames")
        self.keep_in_extras("request_id", lambda chat_id: channel._frames[chat_id].headers.get("req_id"))
        _tap()

    def is_connected(self) -> bool:
        return super().is_connected() and self.channel._client.is_connected and self.channel._client.is_authenticated

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        frames = self.channel._frames
        if files or place.chat_id in frames:
            return await super().send(place, text, files)
        if not place.extras.get("request_id"):
            return Outcome("blocked", "no_frame", scope="conversation")
        restored = frames[place.chat_id] = {"req_id": place.extras["request_id"]}  # the SDK takes bare headers
        try:
            return held_if_rejected(await super().send(place, text, files))  # the id may have died with its connection
        finally:
            if frames.get(place.chat_id) is restored:
                del frames[place.chat_id]


@cache
def _tap() -> None:
    reply = hook("wecom.reply")

    async def watched_reply(*arguments: Any, **options: Any) -> Any:
        with posting(_explain):
            return await reply(*arguments, **options)

    hook("wecom.Client").reply_stream = watched_reply


def _explain(error: Exception) -> Outcome:
    """The SDK raises RuntimeError for nearly everything, so only its words tell them apart."""
    if refusal := re.match(r"Reply ack error: errcode=(-?\d+)", str(error)):
        if refusal[1] == NOT_SUBSCRIBED:
            return Outcome("blocked", "not_connected")
        return Outcome("retry" if refusal[1] in THROTTLED else "rejected", f"errcode_{refusal[1]}")
    if str(error) == "WebSocket not connected":
        return Outcome("blocked", "not_connected")
    return Outcome("unknown", "timeout" if isinstance(error, TimeoutError) else "connection_lost")
