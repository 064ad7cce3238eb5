"""One run's calls to the model: show the answer as it grows, and start over if the sender adds something in time."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiohttp import ClientSession

from raven_reliability.agents.openai import wire
from raven_reliability.agents.openai.images import as_reply
from raven_reliability.agents.openai.server import History, Server
from raven_reliability.agents.openai.wire import Trouble
from turns.runners.base import Reply, Run
from turns.runners.showing import show
from turns.runners.spool import Spool
from turns.runners.verbs import Draft, Line, Renew, Take
from turns.runners.words import Words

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
        self._replay_safe, self._with_images = replay_safe, True
        self.sent_images = False  # in the last call

    async def ask(self, history: History) -> Reply | Trouble:
        answer = await self._ask(history)
        if isinstance(answer, Trouble) and self.sent_images and self._may_be_the_images(answer):
            self.leave_out_images()
            return await self._ask(history)
        return answer

    def leave_out_images(self) -> None:
        self._with_images = False

    def _may_be_the_images(self, trouble: Trouble) -> bool:
        """An agent with tools is asked again only if the server says so, which it does before it runs any."""
        refused = trouble.refuses_the_request and trouble.code != wire.CONTEXT_TOO_LONG
        return trouble.refuses_images or (self._replay_safe and (refused or trouble.code == wire.MODEL_ERROR))

    async def _ask(self, history: History) -> Reply | Trouble:
        while True:
            words, shown = Words(), await show(self._messages, self._line.files)
            content = shown.content(with_images=self._with_images)
            self.sent_images = not isinstance(content, str)
            with Spool() as spool:
                call = self._server.ask(self._http, spool, content, history, self._run.session, words.add)
                if (answer := await _first(call, self._accompany(words))) is not None:
                    return await as_reply(answer, spool, self._line.files)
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
