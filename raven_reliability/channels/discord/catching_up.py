"""Read from history what was said while we had no session."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aiohttp import ClientError

from outbox.base.backoff import Backoff
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Inlet
from raven_reliability.channels.discord.api import Api, Json, read_back
from raven_reliability.channels.discord.cursor import Cursor
from raven_reliability.channels.discord.events import Reader
from raven_reliability.channels.discord.places import Place, snowflake
from raven_reliability.channels.reading import UNREADABLE
from turns.intake.incoming import Heard

T = TypeVar("T")
Job = Callable[[], Awaitable[None]]

KNOWN_FOR_SECONDS = 30 * 86400
MOST_KNOWN = 200
MOST_PEOPLE = 20  # Discord frowns on a bot that opens many direct chats
MOST_SERVERS = 50
MOST_PLACES = 500  # each that we may not read costs a 403, and 10,000 of those get our address blocked
MOST_PAGES = 10
MOST_ROUNDS = 1440  # about a day
BETWEEN_ROUNDS = Backoff(1, 60, jitter=0)
READS_AT_ONCE = 3
READS_A_SECOND = 15  # of the 50 calls that a bot may make
READ_SECONDS = 15
BRIEF_SECONDS = 5  # a pause that is waited out in the middle of a job


class CatchUp:
    """Each job finds places or reads one. A job that fails for now is done again in the next round."""

    def __init__(self, inlet: Inlet, api: Api, reader: Reader, people: list[str], cursor: Cursor) -> None:
        self.inlet, self.api, self.reader, self.people, self.cursor = inlet, api, reader, people, cursor
        self.first_round = asyncio.Event()
        self._after = cursor.heard_until
        self._jobs: list[Job] = []
        self._places: set[str] = set()
        self._pause = 0.0

    async def run(self) -> None:
        try:
            await self._find_and_read()
        finally:
            self.first_round.set()

    async def _find_and_read(self) -> None:
        for known in await self.inlet.known_conversations(KNOWN_FOR_SECONDS, MOST_KNOWN):
            with suppress(ValueError):
                if known.context:
                    self._add(Place.model_validate(known.context))
                else:  # retention has erased it
                    self._jobs.append(partial(self._find_channel, snowflake(known.conversation)))
        self._jobs += [self._find_servers, *(partial(self._find_direct_chat, one) for one in self.people[:MOST_PEOPLE])]
        for number in range(1, MOST_ROUNDS + 1):
            self._pause = BETWEEN_ROUNDS.after_tries(number)
            workers = [asyncio.create_task(self._work()) for _ in range(READS_AT_ONCE)]
            try:
                self._jobs = [job for failed in await asyncio.gather(*workers) for job in failed]
            finally:
                for worker in workers:
                    worker.cancel()
            if not self._jobs:
                return
            self.first_round.set()
            await asyncio.sleep(self._pause)
        await self.inlet.accept(skipped=len(self._jobs))

    async def _work(self) -> list[Job]:
        failed = []
        while self._jobs:
            job = self._jobs.pop(0)
            try:
                await job()
            except Refusal as refusal:
                self._pause = max(self._pause, refusal.retry_after or 0)
                if not refusal.is_final:
                    failed.append(job)
            except (ClientError, OSError):
                failed.append(job)
        return failed

    async def _ask(self, call: Callable[[], Awaitable[T]]) -> T:
        """A channel's pages can outnumber its bucket, so starting again would never get to the last one."""
        async with asyncio.timeout(READ_SECONDS):
            await asyncio.sleep(READS_AT_ONCE / READS_A_SECOND)
            try:
                return await call()
            except Refusal as refusal:
                if not refusal.retry_after or refusal.retry_after > BRIEF_SECONDS:
                    raise
                await asyncio.sleep(refusal.retry_after)
            return await call()

    def _add(self, place: Place) -> None:
        if place.channel not in self._places and len(self._places) < MOST_PLACES:
            self._places.add(place.channel)
            self._jobs.append(partial(self._read, place))

    def _add_if_written_in(self, channel: Json, guild: str | None) -> None:
        with suppress(*UNREADABLE):
            if int(channel.get("last_message_id") or 0) > self._after:
                self._add(Place(channel=channel["id"], guild=guild))

    async def _find_direct_chat(self, person: str) -> None:
        """A bot cannot list its direct chats. It can open one, which shows nothing to the person."""
        chat = await self._ask(partial(self.api.one, "POST /users/@me/channels", json={"recipient_id": person}))
        self._add_if_written_in(chat, None)

    async def _find_channel(self, id: str) -> None:
        channel = await self._ask(partial(self.api.one, "GET /channels/{}", id))
        self._add_if_written_in(channel, channel.get("guild_id"))

    async def _find_servers(self) -> None:
        guilds = await self._ask(partial(self.api.many, "GET /users/@me/guilds", params={"limit": MOST_SERVERS}))
        for route in ("GET /guilds/{}/channels", "GET /guilds/{}/threads/active"):
            self._jobs += [partial(self._find_channels, route, guild["id"]) for guild in guilds]

    async def _find_channels(self, route: str, guild: str) -> None:
        for channel in await self._ask(partial(self.api.many, route, guild, under="threads")):
            self._add_if_written_in(channel, guild)

    async def _read(self, place: Place) -> None:
        """From the latest backwards, so that what is left out is the oldest."""
        posts, whole = await read_back(
            lambda before: self._ask(partial(self.api.page, place.channel, before)), self._after, MOST_PAGES
        )
        posts = [post for post in posts if int(post["id"]) > self._after]
        messages, skipped = await read_history(self.reader, place, posts)
        await self.inlet.accept(messages, skipped=skipped + (not whole))
        self.cursor.latest = max([self.cursor.latest, *(int(post["id"]) for post in posts)])


async def read_history(reader: Reader, place: Place, posts: list[Json]) -> tuple[list[Heard], int]:
    """The messages, and how many posts could not be read."""
    messages, skipped = [], 0
    where = {"channel_id": place.channel, "guild_id": place.guild}  # history does not name the server
    for post in posts:
        try:
            messages += await reader.read("MESSAGE_CREATE", post | where, delayed=True, is_new=False)
        except UNREADABLE:
            skipped += 1
    return messages, skipped
