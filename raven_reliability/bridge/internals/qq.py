"""QQ: groups, guilds and people each have a route of their own, and its adapter forgets which is whose at a restart."""

from collections.abc import Sequence
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.adapters import Adapter, held_if_rejected
from raven_reliability.bridge.internals.hooks import require
from raven_reliability.client import Outcome


class QQ(Adapter):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        require(channel, "_chat_type_cache")
        self.keep_in_extras("route", lambda chat_id: channel._chat_type_cache.get(chat_id))

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        routes = self.channel._chat_type_cache
        if route := place.extras.get("route"):
            routes.setdefault(place.chat_id, route)
        is_a_guess = place.chat_id not in routes and not files  # the adapter then takes the chat for a person
        outcome = await super().send(place, text, files)
        return held_if_rejected(outcome) if is_a_guess else outcome
