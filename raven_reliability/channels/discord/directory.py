"""What a message does not say: which channel its thread is in, and which role stands for us.

A new session tells us both. A resumed one does not, so then we ask.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import ClientError

from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.discord.api import Api, Json
from raven_reliability.channels.discord.places import Place, snowflake
from turns.intake.incoming import Known

THREADS = (10, 11, 12)  # types of channel
MOST_CHANNELS = 10_000
ASK_SECONDS = 2  # the listener waits meanwhile


class Directory:
    def __init__(self, api: Api, bot: str) -> None:
        self.api, self.bot = api, bot
        self._parents: dict[str, str | None] = {}  # the oldest first
        self._roles: dict[str, str | None] = {}

    def note_known(self, conversations: Iterable[Known]) -> None:
        """So that a follow-up in one of our threads depends on no call."""
        for known in conversations:
            with suppress(ValueError):
                if (place := Place.model_validate(known.context)).parent:
                    self._parents[place.channel] = place.parent

    def note_guild(self, guild: Json) -> None:
        for channel in (*guild.get("channels", ()), *guild.get("threads", ())):
            self.note_channel(channel)
        if "roles" in guild:
            self._note_roles(guild["id"], guild["roles"])

    def note_channel(self, channel: Json) -> None:
        """Any other channel's parent is only a category."""
        self._parents[channel["id"]] = snowflake(channel["parent_id"]) if channel.get("type") in THREADS else None
        if len(self._parents) > MOST_CHANNELS:
            del self._parents[next(iter(self._parents))]

    async def parent_of(self, channel: str, type: int | None) -> str | None:
        """None unless it is a thread. If Discord says only that much, the thread stands in for its parent."""
        if channel not in self._parents and type in (None, *THREADS):
            with suppress(Refusal, ClientError, OSError):
                async with asyncio.timeout(ASK_SECONDS):
                    self.note_channel(await self.api.one("GET /channels/{}", channel))
        return self._parents.get(channel, channel if type in THREADS else None)

    async def our_role_in(self, guild: str) -> str | None:
        """It has the bot's name, so people often mention it by mistake."""
        if guild not in self._roles:
            with suppress(Refusal, ClientError, OSError):
                async with asyncio.timeout(ASK_SECONDS):
                    self._note_roles(guild, await self.api.many("GET /guilds/{}/roles", guild))
        return self._roles.get(guild)

    def _note_roles(self, guild: str, roles: list[Json]) -> None:
        ours = (role["id"] for role in roles if (role.get("tags") or {}).get("bot_id") == self.bot)
        self._roles[guild] = next(ours, None)
