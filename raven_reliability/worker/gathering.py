"""This worker's fetches of what messages refer to, such as the thread above them."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime
from functools import partial

from aiohttp import ClientSession
from django.conf import settings

from raven_reliability.channels.chat import chat_channels
from raven_reliability.worker.commits import Reports
from raven_reliability.worker.tasks import Tasks
from turns.intake import gathering
from turns.intake.incoming import About, Wanted
from turns.queries import ANY_TO_GATHER

log = logging.getLogger("raven_reliability.worker")

AT_ONCE = 50


class Gathering:
    def __init__(self, tasks: Tasks, wake: Callable[[], None]) -> None:
        self.tasks = tasks
        self.results: Reports[tuple[str, About]] = Reports(gathering.finish, self._forget, wake)
        self.under_way: set[str] = set()
        self._chats = chat_channels()

    def claim(self, now: datetime) -> bool:
        if not (self._chats and ANY_TO_GATHER()):
            return False
        ours = gathering.due(now).filter(channel__name__in=self._chats, agent__in=settings.AGENTS)
        due = ours.exclude(id__in=self.under_way).values_list("id", flat=True)
        if not (turn_ids := list(due[: AT_ONCE - len(self.under_way)])):
            return False
        wanted = gathering.claim(turn_ids)
        self.under_way.update(one.turn_id for one in wanted)
        self.tasks.start({f"gather {one.turn_id}": partial(self._gather, one) for one in wanted})
        return bool(wanted)

    def _forget(self, report: tuple[str, About], answer: object) -> None:
        self.under_way.discard(report[0])

    async def _gather(self, wanted: Wanted, http: ClientSession) -> None:
        """Whatever goes wrong, the run goes on without."""
        try:
            async with asyncio.timeout(gathering.TRY_SECONDS):
                found = await self._chats[wanted.channel].gather(wanted, http)
        except Exception as error:
            log.warning("context.missing", extra={"fields": {"turn": wanted.turn_id, "error": type(error).__name__}})
            found = gathering.FAILED
        self.results.put((wanted.turn_id, found))
