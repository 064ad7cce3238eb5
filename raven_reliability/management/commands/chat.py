import asyncio
import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand

from raven_reliability.client import Client, Refused
from raven_reliability.config import binding
from raven_reliability.errors import SetupError
from raven_reliability.screen import open_screen
from raven_reliability.terminal import Chat

PATIENCE_SECONDS = 3


class Command(BaseCommand):
    help = "Talk to the running service through its API, and see each turn's state."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--channel", default="local", help="A pull channel that no other adapter serves.")
        parser.add_argument("--conversation", default="terminal", help="Name another to start afresh.")

    def handle(self, *args: Any, channel: str, conversation: str, **options: Any) -> None:
        try:
            asyncio.run(_chat(_token_for(channel), channel, conversation))
        except* Refused as refusals:
            error: BaseException = refusals
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise SetupError(f"The service refused ({error}). Reload it if config.toml has changed.") from None


def _token_for(channel: str) -> str:
    if not settings.CONFIG_PATH.exists():
        raise SetupError("There is no configuration yet. Run `raven-reliability init` or `serve` first.")
    if channel not in settings.CHANNELS or not settings.CHANNELS[channel].pulled:
        raise SetupError(f'Chat needs [channels.{channel}] with kind = "pull" in {settings.CONFIG_PATH}, or --channel.')
    for client in settings.CONFIG.clients.values():
        if channel in client.channels and not client.token[0].problem():
            return str(client.token[0].reveal())
    raise SetupError(f'Chat needs a client with channels = ["{channel}"] and a token that is set.')


async def _chat(token: str, channel: str, conversation: str) -> None:
    server = settings.CONFIG.server.model_copy(update={"bind": binding.given() or settings.CONFIG.server.bind})
    async with Client(server.local_url, token) as client:
        try:
            await asyncio.wait_for(client.call("GET", "/turns?limit=1"), PATIENCE_SECONDS)
        except TimeoutError:
            raise SetupError(f"Nothing answers at {client.url}. Start it with `raven-reliability serve`.") from None
        if sys.stdin.isatty():
            print(f"Talking to the agent {settings.CHANNELS[channel].agent}. Type a message; Ctrl-D ends.")
            print("/file PATH sends a file, and /save saves the last one that came.")
            if "help" in settings.CHANNELS[channel].commands:
                print("/help lists the commands.")
        with open_screen() as screen:
            await Chat(client, channel, conversation, screen).run()
