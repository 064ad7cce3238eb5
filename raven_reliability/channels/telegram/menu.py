"""Our commands in Telegram's menu. It is one list, which may also hold the owner's commands for the agent."""

import asyncio
import logging
from collections.abc import Sequence
from typing import get_args

from aiohttp import ClientError
from django.conf import settings

from outbox.transport import Command
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.telegram.api import Bot
from raven_reliability.channels.telegram.content import Json
from turns.notices import Notices

log = logging.getLogger("raven_reliability.worker")

MOST_COMMANDS = 100
TRY_SECONDS = 10
AGAIN_SECONDS = 300


async def register(bot: Bot, commands: Sequence[str]) -> None:
    """Try until it works. A list that we could not read is never replaced."""
    while True:
        try:
            async with asyncio.timeout(TRY_SECONDS):
                listed = await bot.call("getMyCommands")
                if (wanted := _with_ours(listed, commands)) != listed:
                    await bot.call("setMyCommands", commands=wanted)
            return
        except (Refusal, ClientError, OSError, *UNREADABLE) as error:
            code = error.code if isinstance(error, Refusal) else type(error).__name__
            log.warning("menu.not_registered", extra={"fields": {"code": code}})
            await asyncio.sleep(max(AGAIN_SECONDS, getattr(error, "retry_after", None) or 0))


def _with_ours(listed: list[Json], commands: Sequence[str]) -> list[Json]:
    """We know our own entries by their words. Any other is the owner's, even if it has the name of one of ours."""
    ours = {(name, said.describe(name).strip()) for name in get_args(Command) for said in (Notices(), settings.NOTICES)}
    owners = [entry for entry in listed if (entry["command"], entry["description"]) not in ours]
    taken = {entry["command"] for entry in owners}
    added = {name: settings.NOTICES.describe(name).strip() for name in commands if name not in taken}
    return [*owners, *({"command": name, "description": words} for name, words in added.items())][:MOST_COMMANDS]
