"""Raven's channel adapters: how they differ, and the default way to drive one."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.hooks import require
from raven_reliability.client import Outcome


@dataclass(frozen=True)
class Traits:
    max_length: int  # what it sends in one call; more, and a retry would repeat the first part
    connected: str = "is_running"  # the attribute without which its `send` does nothing
    id_path: tuple[str, ...] = ("message_id",)  # in `extras`
    stop_typing_with: Mapping[str, bool] = field(default_factory=dict)


TRAITS = {
    "weixin": Traits(4000, "_client", stop_typing_with={"clear_remote": True}),
    "telegram": Traits(4000, "_bot_id"),
    "slack": Traits(3800, "_web_client", ("slack", "event", "ts")),
    "discord": Traits(2000, "_http"),
    "dingtalk": Traits(4000),
    "feishu": Traits(4000, "_client"),
    "wecom": Traits(4000, "_client"),
    "qq": Traits(2000, "_client"),
    "whatsapp": Traits(4000, "_connected"),
    "matrix": Traits(8000, "client", ("event_id",), {"clear": True}),
    "mochat": Traits(4000),
    "email": Traits(1_000_000),
}


class Adapter:
    def __init__(self, channel: Any) -> None:
        self.channel, self.traits = channel, TRAITS[channel.name]
        require(channel, "send", self.traits.connected)

    def is_connected(self) -> bool:
        return bool(getattr(self.channel, self.traits.connected))

    def message_id(self, extras: Mapping[str, Any]) -> str | None:
        found: Any = extras
        for key in self.traits.id_path:
            found = found.get(key) if isinstance(found, Mapping) else None
        if not found and extras.get("uid"):  # an email need not have a Message-ID
            return f"uid {extras['uid']}"
        return str(found) if found else None

    def text(self, written: str) -> str:
        return written

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        await self.channel.send(place.chat_id, text, media=list(files) or None)
        return None

    async def stop_typing(self, chat_id: str) -> None:
        """An adapter shows typing from a message until its next send, and some endings have none."""
        stop = getattr(self.channel, "_stop_typing", None)
        if stop and inspect.isawaitable(stopping := stop(chat_id, **self.traits.stop_typing_with)):
            await stopping
