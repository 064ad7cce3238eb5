"""This worker's downloads of the files that came with messages."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable
from datetime import datetime
from functools import partial

from aiohttp import ClientError, ClientSession
from django.conf import settings

from outbox.base.content import Attached, as_code
from outbox.base.errors import Refused
from outbox.base.files import Files, Unavailable, time_limit
from outbox.files.chunks import check_size
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import chat_channels
from raven_reliability.worker.commits import Reports
from raven_reliability.worker.tasks import Tasks
from turns.lifecycle import fetching
from turns.queries import ANY_TO_FETCH

log = logging.getLogger("raven_reliability.worker")

AT_ONCE = 64
AT_ONCE_IN_A_CONVERSATION = 3  # so that a slow one leaves room for the others


class Fetches:
    def __init__(self, tasks: Tasks, files: Files, wake: Callable[[], None]) -> None:
        self.tasks, self.files = tasks, files
        self.results: Reports[tuple[str, Attached | Unavailable]] = Reports(fetching.finish, self._forget, wake)
        self.under_way: dict[str, str] = {}  # each one's conversation
        self._chats = chat_channels()

    def claim(self, now: datetime) -> bool:
        if not (self._chats and ANY_TO_FETCH()):
            return False
        busy, before = Counter(self.under_way.values()), len(self.under_way)
        full = [pk for pk, count in busy.items() if count >= AT_ONCE_IN_A_CONVERSATION]
        ours = fetching.due(now).filter(turn__channel__name__in=self._chats, turn__agent__in=settings.AGENTS)
        due = ours.exclude(id__in=self.under_way).exclude(conversation_id__in=full)
        for fetch in due[: AT_ONCE - before]:
            busy[fetch.conversation_id] += 1
            if busy[fetch.conversation_id] <= AT_ONCE_IN_A_CONVERSATION and (claimed := fetching.claim(fetch, now)):
                self.under_way[fetch.id] = fetch.conversation_id
                self.tasks.start({f"fetch {fetch.id}": partial(self._fetch, claimed)})
        return len(self.under_way) > before

    def keep(self, now: datetime) -> None:
        if self.under_way:
            fetching.renew(self.under_way, now)

    def _forget(self, report: tuple[str, Attached | Unavailable], answer: object) -> None:
        self.under_way.pop(report[0], None)

    async def _fetch(self, fetch: fetching.Claimed, http: ClientSession) -> None:
        result: Attached | Unavailable
        try:
            result = await self._download(fetch, http)
        except Unavailable as trouble:
            result = Unavailable(as_code(trouble.code), for_now=trouble.for_now, retry_after=trouble.retry_after)
        except Refusal as refusal:
            for_now = refusal.outcome.outcome in ("retry", "unknown")
            result = Unavailable(as_code(refusal.code), for_now=for_now, retry_after=refusal.retry_after)
        except Refused as refusal:
            result = Unavailable(refusal.code, for_now=refusal.status == 404)
        except (ClientError, OSError):
            result = Unavailable("unreachable", for_now=True)
        except Exception:
            log.exception("fetch.crashed")
            result = Unavailable("internal_error")
        self.results.put((fetch.id, result))

    async def _download(self, fetch: fetching.Claimed, http: ClientSession) -> Attached:
        if fetch.tries > fetching.MAX_TRIES:  # each of them ended with its worker
            raise Unavailable("interrupted")
        file, largest = fetch.file, {"size": settings.FILES.max_file_bytes}
        check_size(file.get("size", 0))
        async with (
            asyncio.timeout(settings.SEND_TIMEOUT_SECONDS) as limit,
            self._chats[fetch.channel].download(file["url"], http) as download,
        ):
            limit.reschedule(asyncio.get_running_loop().time() + time_limit(largest))
            name, type = file.get("name") or download.name, file.get("type") or download.type
            return await self.files.write(name, type, _unless_stalled(download.pieces), download.size)


async def _unless_stalled(pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    coming = aiter(pieces)
    while True:
        async with asyncio.timeout(2 * settings.SEND_TIMEOUT_SECONDS):
            if (piece := await anext(coming, None)) is None:
                return
        yield piece
