"""Read what was said in known conversations while we could not hear."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

from aiohttp import ClientError

from outbox.base.backoff import Backoff
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Inlet
from raven_reliability.channels.slack.api import Api, Bot
from raven_reliability.channels.slack.events import Reader
from raven_reliability.channels.slack.places import Place, instant, is_ts

KNOWN_FOR_SECONDS = 7 * 86400
MOST_CONVERSATIONS = 40  # Slack allows 50 reads of threads a minute
MOST_ROUNDS = 5
BETWEEN_ROUNDS = Backoff(1, 16, jitter=0)
READS_AT_ONCE = 5
READ_SECONDS = 15
STORE_CURSOR_EVERY_SECONDS = 10
UNNOTICED_SECONDS = 30  # a dead socket takes 15 s to notice

# A thread, or a channel's top level, that may hold unheard messages. Its `ts` is the time to read from.
Gap = Place


class CatchUp:
    """The cursor is the time up to which we have heard everything. It moves only after the gaps have been read."""

    def __init__(self, inlet: Inlet, api: Api, bot: Bot, new_reader: Callable[[], Reader]) -> None:
        self.inlet, self.api, self.bot, self.new_reader = inlet, api, bot, new_reader
        self.first_round = asyncio.Event()
        self._reads = asyncio.Semaphore(READS_AT_ONCE)
        self._pause = 0.0
        match inlet.cursor:
            case {"bot": bot.user, "heard_until": int(heard_until) | float(heard_until)}:
                self.heard_until = float(heard_until)
                # A cursor without it is from a version that took no follow-ups. What that passed over must not run now.
                self.follow_ups_from = inlet.cursor.get("follow_ups_from", self.heard_until)
            case _:
                self.heard_until, self.follow_ups_from = time.time(), 0

    async def run(self) -> None:
        """Fill the gaps, then keep the cursor moving until cancelled."""
        await self._store_cursor()
        gaps = await self._gaps()
        for number in range(1, MOST_ROUNDS + 1):
            self._pause = BETWEEN_ROUNDS.after_tries(number)
            left = await asyncio.gather(*map(self._fill, gaps))
            self.first_round.set()
            if not (gaps := [gap for some in left for gap in some][:MOST_CONVERSATIONS]):
                break
            await asyncio.sleep(self._pause)
        while True:
            self.heard_until = max(self.heard_until, time.time() - UNNOTICED_SECONDS)
            await self._store_cursor()
            await asyncio.sleep(STORE_CURSOR_EVERY_SECONDS)

    async def _store_cursor(self) -> None:
        times = {"heard_until": self.heard_until, "follow_ups_from": self.follow_ups_from}
        await self.inlet.accept(cursor={"bot": self.bot.user} | times)

    async def _gaps(self) -> list[Gap]:
        """Each known thread, and the top level around it, where a new mention would be."""
        gaps: dict[tuple[str, str | None], Gap] = {}
        for known in await self.inlet.known_conversations(KNOWN_FOR_SECONDS, MOST_CONVERSATIONS):
            with suppress(ValueError):
                place = Place.model_validate(known.context or self._erased_context(known.conversation))
                if place.ts and place.bot in ("", self.bot.user):
                    # The last message may be a live one that came after the gap.
                    oldest = min(place.ts, f"{self.heard_until:.6f}", key=Decimal)
                    for thread_ts in (place.thread_ts, None):
                        gap = place.model_copy(update={"thread_ts": thread_ts, "ts": oldest})
                        gaps.setdefault((place.channel, thread_ts), gap)
        return list(gaps.values())

    def _erased_context(self, conversation: str) -> dict[str, object]:
        """What retention has left of it."""
        channel, _, thread = conversation.partition(":")
        return {"channel": channel, "thread_ts": thread or None, "direct": not thread, "ts": f"{self.heard_until:.6f}"}

    async def _fill(self, gap: Gap) -> list[Gap]:
        """Accept what the gap holds, and return what is still to read."""
        try:
            async with self._reads, asyncio.timeout(READ_SECONDS):
                posts, _ = await self.api.read(gap.channel, gap.thread_ts, gap.ts)
        except Refusal as refusal:
            self._pause = max(self._pause, refusal.retry_after or 0)
            return [gap] if refusal.outcome.outcome in ("retry", "unknown") else []
        except (ClientError, OSError):
            return [gap]
        posts = sorted((post for post in posts if instant(post) > Decimal(gap.ts or 0)), key=instant)
        reader = self.new_reader()
        around = {"type": "message", "thread_ts": gap.thread_ts, "channel_type": "im" if gap.direct else None}
        for post in posts:
            reader.add(around | post | {"channel": gap.channel}, gap.team, delayed=True)
        messages = [one for one in reader.messages if one.addressed or float(one.context["ts"]) > self.follow_ups_from]
        await self.inlet.accept(messages, skipped=reader.skipped)
        new_threads = [] if gap.thread_ts else [post["ts"] for post in posts if post.get("reply_count")]
        return [gap.model_copy(update={"thread_ts": ts}) for ts in new_threads if is_ts(ts)]
