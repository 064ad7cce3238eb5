"""Raven's channel adapters: how they differ, and the default way to drive one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.hooks import require
from raven_reliability.bridge.internals.platforms import PLATFORMS
from raven_reliability.bridge.internals.taps import tap
from raven_reliability.bridge.internals.watch import Watch, after_a_part
from raven_reliability.client import Outcome


@dataclass(frozen=True)
class Traits:
    max_length: int  # what it sends in one call; more, and a retry would repeat the first part
    connected: str = "is_running"  # the attribute without which its `send` does nothing
    id_path: tuple[str, ...] = ("message_id",)  # in `extras`
    stop_typing_with: Mapping[str, bool] = field(default_factory=dict)
    sends_files: bool = True


TRAITS = {
    "weixin": Traits(4000, "_client", stop_typing_with={"clear_remote": True}),
    "telegram": Traits(4000, "_bot_id"),
    "slack": Traits(3800, "_web_client", ("slack", "event", "ts")),
    "discord": Traits(2000, "_http"),
    "dingtalk": Traits(4000),
    "feishu": Traits(4000, "_client"),
    "wecom": Traits(4000, "_client", sends_files=False),
    "qq": Traits(2000, "_client", sends_files=False),
    "whatsapp": Traits(4000, "_connected", sends_files=False),
    "matrix": Traits(8000, "client", ("event_id",), {"clear": True}),
    "mochat": Traits(4000, sends_files=False),  # it would send the path of our temporary copy
    "email": Traits(1_000_000, sends_files=False),
}


class Adapter:
    def __init__(self, channel: Any) -> None:
        self.channel, self.traits = channel, TRAITS[channel.name]
        require(channel, "send", self.traits.connected)
        self._platform = PLATFORMS.get(channel.name)
        if self._platform:
            tap(self._platform.library)

    def keep_in_extras(self, name: str, recall: Callable[[str], object]) -> None:
        """Store with each message what the adapter knows of its chat, and would forget at a restart."""
        publish = self.channel.intake.publish

        async def publish_with_it(*, chat_id: str, metadata: dict[str, Any], **message: Any) -> None:
            await publish(chat_id=chat_id, metadata=metadata | {name: recall(chat_id)}, **message)

        self.channel.intake.publish = publish_with_it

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
        """The service names a rejected file to the chat. Files go first, since the text with one is only a preface."""
        if files and not self.traits.sends_files:
            return Outcome("rejected", "unsupported")
        if not all(Path(file).is_file() for file in files):
            return Outcome("rejected", "unreadable")
        for number, file in enumerate([*files, None] if text.strip() else files):
            if failure := await self.send_part(place, "" if file else text, file):
                return after_a_part(failure) if number else failure
        return None

    async def send_part(self, place: Place, text: str, file: str | None) -> Outcome | None:
        watch = Watch(self._platform, of_file=bool(file))
        return await watch.over(lambda: self.channel.send(place.chat_id, text, media=[file] if file else None))

    async def stop_typing(self, chat_id: str) -> None:
        """An adapter shows typing from a message until its next send, and some endings have none."""
        stop = getattr(self.channel, "_stop_typing", None)
        if stop and inspect.isawaitable(stopping := stop(chat_id, **self.traits.stop_typing_with)):
            await stopping


def held_if_rejected(outcome: Outcome | None) -> Outcome | None:
    """For a send by a route that may be wrong or stale. The chat's next message brings a good one."""
    if outcome and outcome.outcome == "rejected":
        return Outcome("blocked", outcome.code, scope="conversation")
    return outcome
