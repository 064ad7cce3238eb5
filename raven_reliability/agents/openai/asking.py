"""One run's calls to the model: show the answer as it grows, and start over if the sender adds something in time."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiohttp import ClientSession

from raven_reliability.agents.openai.server import History, Server
from raven_reliability.agents.openai.wire import Trouble
from raven_reliability.agents.openai.words import Words
from turns.runners.base import Run
from turns.runners.messages import as_prompt
from turns.runners.verbs import Draft, Line, Renew, Take

Value = TypeVar("Value")

MOST_STEERS = 3
DRAFT_EVERY_SECONDS = 0.5  # the service stores one a second
WATCH = Renew(wait=30)


class Asking:
    def __init__(self, server: Server, run: Run, http: ClientSession, line: Line, *, replay_safe: bool) -> None:
        self._server, self._run, self._http, self._line = server, run, http, line
        # After a crash or a NotSent, the claim itself brings what earlier leases took.
        self._messages = list(run.messages)
        self._steers_left = MOST_STEERS if replay_safe and run.steerable else 0

    async def ask(self, history: History) -> str | Trouble:
        while True:
            words = Words()
            call = self._server.ask(self._http, as_prompt(self._messages), history, self._run.session, words.add)
            if (answer := await _first(call, self._accompany(words))) is not None:
                return answer
            # The call is given up first, so no answer can come between a take and the call that uses it.
            took = await self._line(Take(key=f"{self._run.lease_id} {self._steers_left}"))
            self._messages += took.items
            self._steers_left -= 1

    async def _accompany(self, words: Words) -> None:
        """Returns only if there is a message to take before any words have been shown."""
        more_to_show = words.changed if self._run.shows_drafts else asyncio.Event()
        if self._steers_left and not await _first(more_to_show.wait(), self._await_message()):
            return
        self._steers_left = 0
        while await more_to_show.wait():
            await self._line(Draft(text=words.read()))
            await asyncio.sleep(DRAFT_EVERY_SECONDS)

    async def _await_message(self) -> None:
        while not (await self._line(WATCH)).waiting:
            pass


async def _first(wanted: Coroutine[Any, Any, Value], other: Coroutine[Any, Any, None]) -> Value | None:
    """The result of whichever ends first. The other is cancelled."""
    tasks = asyncio.create_task(wanted), asyncio.create_task(other)
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return tasks[0].result() if tasks[0].done() else tasks[1].result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
