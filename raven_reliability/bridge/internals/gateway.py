"""Start `raven gateway` with its intake, its scheduler and its outlets joined to the bridge."""

import asyncio
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from raven_reliability.bridge.host import Host, Inbound, Place, Reporter
from raven_reliability.bridge.internals.adapters import TRAITS, Adapter
from raven_reliability.bridge.internals.background import Background
from raven_reliability.bridge.internals.feishu import Feishu
from raven_reliability.bridge.internals.hooks import hook
from raven_reliability.bridge.internals.mail import Mail
from raven_reliability.bridge.internals.qq import QQ
from raven_reliability.bridge.internals.spine import Spine, lane_of, words_of
from raven_reliability.bridge.internals.wecom import Wecom
from raven_reliability.bridge.internals.weixin import Weixin
from raven_reliability.bridge.internals.whatsapp import Whatsapp
from raven_reliability.bridge.link import Link
from raven_reliability.client import Outcome
from raven_reliability.errors import SetupError


def enabled_adapters(config_path: str | None) -> dict[str, int]:
    """Each channel that Raven's configuration enables, with the most characters that it sends at once."""
    load = hook("load_config")
    if config_path and not Path(config_path).expanduser().is_file():
        raise SetupError(f"--config: there is no file {config_path}.")
    try:
        channels = load(config_path).channels
    except ValueError as error:  # whose text quotes the values
        wrong = [".".join(map(str, one["loc"])) for one in getattr(error.__cause__, "errors", list)()]
        raise SetupError(f"Raven refuses its configuration; correct {', '.join(wrong) or 'it'}.") from None
    enabled = [name for name, section in channels if getattr(section, "enabled", False)]
    if unknown := set(enabled) - set(TRAITS):
        raise SetupError(f"The bridge does not know Raven's channel {min(unknown)}; disable it.")
    if not enabled:
        raise SetupError("Raven's configuration enables no channel. Enable one, or name another file with --config.")
    return {name: TRAITS[name].max_length for name in enabled}


class Gateway:
    """Raven, as the bridge's `Host`."""

    def __init__(self, agent: Any, channels: Mapping[str, Any], scheduler: Any, turns_at_once: int) -> None:
        self._adapters = {name: adapter_for(name)(channel) for name, channel in channels.items()}
        self.adapters: Sequence[str] = list(channels)
        self.turns_at_once, self.folder = turns_at_once, hook("data_folder")() / "raven-reliability"
        self._spine = Spine(agent, scheduler, self.announce)

    def join(self, link: Link) -> None:
        self._link, self._background = link, Background(self._spine.agent, self._spine.scheduler, link)
        set_submit = hook("Intake").set_submit
        # On the class, since the gateway sets its own dispatch on every channel after this.
        hook("Intake").set_submit = lambda intake, _: set_submit(intake, lambda one: link.accept(self.inbound(one)))
        hook("Outlet").deliver = lambda _, event: self.announce(event.source, event)

    async def announce(self, source: Any, event: Any) -> bool:
        if not (source.channel in self.adapters and (words := words_of(event))):
            return False
        await self._link.announce(Place(source.channel, source.chat_id, extras=dict(source.extras)), *words)
        return True

    def remember(self, place: Place, request: str, note: str) -> None:
        self._spine.remember(place, request, note)

    def is_busy(self) -> bool:
        return bool(self._background.tasks)

    async def run(self, message: Inbound, reporter: Reporter) -> str:
        return await self._spine.run(message, reporter)

    async def stop_background_work(self, place: Place) -> bool:
        return await self._background.stop(lane_of(place))

    def is_connected(self, adapter: str) -> bool:
        return self._adapters[adapter].is_connected()

    async def send(self, place: Place, text: str, files: Sequence[str]) -> Outcome | None:
        return await self._adapters[place.adapter].send(place, text, files)

    async def stop_typing(self, place: Place) -> None:
        await self._adapters[place.adapter].stop_typing(place.chat_id)

    def inbound(self, request: Any) -> Inbound:
        source, adapter = request.source, self._adapters[request.source.channel]
        place = Place(source.channel, source.chat_id, request.conversation, dict(source.extras))
        files = [media.path for media in request.media]
        return Inbound(place, source.sender_id, adapter.text(request.text), files, adapter.message_id(source.extras))


def adapter_for(name: str) -> type[Adapter]:
    if name == "telegram":  # it imports what only that extra of Raven installs
        from raven_reliability.bridge.internals.telegram import Telegram

        return Telegram
    special = {"email": Mail, "feishu": Feishu, "qq": QQ, "wecom": Wecom, "weixin": Weixin, "whatsapp": Whatsapp}
    return special.get(name, Adapter)


def run_gateway(arguments: list[str], join: Callable[[Host], Link]) -> int:
    """Return the exit code, once the link has left and Raven has shut down."""
    build, serving = hook("build_gateway"), list[asyncio.Task[None]]()

    def build_and_join(agent: Any, channels: Mapping[str, Any], **options: Any) -> Any:
        built = build(agent, channels, **options)
        gateway = Gateway(agent, channels, built[0], options["user_pool"])
        link, main = join(gateway), asyncio.current_task()
        gateway.join(link)
        serving.append(asyncio.create_task(_serve(link)))
        serving[0].add_done_callback(lambda _: main and main.cancel())  # which runs Raven's own shutdown
        return built

    hook("gateway_spine").build_gateway = build_and_join
    sys.argv = [sys.argv[0], "gateway", *arguments]
    try:
        hook("app")()
    except asyncio.CancelledError:
        if not serving[0].cancelled():
            serving[0].result()
    except SystemExit as exit:
        if not isinstance(exit.code, int | None):
            raise
        return exit.code or 0
    return 0


async def _serve(link: Link) -> None:
    # The client is never closed. Adapters keep listening while Raven shuts down, and if accepting a message raised,
    # they would acknowledge it all the same.
    await link.client.__aenter__()
    await link.run()
