"""What the function receives. Each verb that it may say is a method here."""

import asyncio
import inspect
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, ClassVar

from raven_reliability.agents.python import files
from raven_reliability.agents.python.drafts import Drafts
from raven_reliability.agents.python.inbox import Inbox
from raven_reliability.agents.python.line import Line
from raven_reliability.client import File, LeaseLost
from raven_reliability.client.steps import Steps, as_replayed
from turns.runners.base import Run
from turns.runners.verbs import BeginStep, Emit, EndStep, Start


class Done:
    """Awaiting it is harmless, and so is not awaiting it."""

    def __await__(self) -> Iterator[None]:
        return iter(())


class AgentRun(Run):
    """It holds only data, so that it can be copied, and pickled for a child process.

    On an event loop, a method that has to wait returns something to await instead.
    """

    line: ClassVar[Line | None] = None
    drafts: ClassVar[Drafts]
    inboxes: ClassVar[dict[str, Inbox]] = {}  # of the calls under way, by lease
    steps: ClassVar[dict[str, Steps]] = {}

    def step(self, key: str, function: Callable[[], Any], safe: bool = False, name: str | None = None) -> Any:
        """Call `function` once for this turn, whatever crashes. A later try gets its result, which must be JSON."""
        line = self._own_line()
        if not (steps := self.steps.get(self.lease_id)):
            raise LeaseLost
        begin = BeginStep(**steps.beginning(key, safe, name))

        async def awaited() -> Any:
            if (status := await asyncio.wrap_future(line.ask(self.lease_id, begin))).done:
                return status.result
            with steps.inside():
                result = function()
                result = as_replayed(await result if inspect.isawaitable(result) else result)
            await asyncio.wrap_future(line.ask(self.lease_id, EndStep(key=key, result=result)))
            return result

        if asyncio._get_running_loop():
            return awaited()
        if (status := line.ask(self.lease_id, begin).result()).done:
            return status.result
        with steps.inside():
            result = as_replayed(function())
        line.ask(self.lease_id, EndStep(key=key, result=result)).result()
        return result

    def emit(self, text: str, key: str | None = None, attachments: Sequence[File | dict[str, Any]] = ()) -> Any:
        """Say something before the ending. Give a `key` if a second run of the turn may say it again."""
        if files.are_offered(attachments):
            if asyncio._get_running_loop():
                return asyncio.to_thread(self.emit, text, key, attachments)
            attachments = files.store_offered(self._own_line(), self.lease_id, attachments)
        emit = Emit(key=key or uuid.uuid4().hex, text=text, attachments=attachments)
        if self.declares_steps and not key:  # a replay would say it again. Verbs are committed in order
            self._own_line().ask(self.lease_id, Start())
        answer = self._own_line().ask(self.lease_id, emit)

        async def stored() -> None:
            await asyncio.wrap_future(answer)

        if asyncio._get_running_loop():
            return stored()
        answer.result()
        return None

    def draft(self, text: str | None = None, activity: str | None = None) -> Done:
        """Show the whole text so far, or what the run is doing. It returns at once."""
        self._own_line()
        if not (isinstance(text, str | None) and isinstance(activity, str | None)):
            raise TypeError("a draft's text and activity must be strings")
        if self.shows_drafts:
            self.drafts.put(self.lease_id, text, activity)
        return Done()

    def take(self, wait: float = 0) -> Any:
        """The messages that the sender has written since. If there are none, wait up to `wait` seconds for one."""
        self._own_line()
        if not ((inbox := self.inboxes.get(self.lease_id)) and (steps := self.steps.get(self.lease_id))):
            raise LeaseLost
        steps.check_outside("take")
        if asyncio._get_running_loop():
            return inbox.take(wait)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # which leaves the thread's own loop alone
            return runner.run(inbox.take(wait))

    def open(self, attachment: dict[str, Any]) -> Any:
        """A stored attachment as a binary file: a copy, which is gone once it is closed."""
        pieces = files.pieces_of(self._own_line(), self.lease_id, attachment)
        return asyncio.to_thread(files.copy_of, pieces) if asyncio._get_running_loop() else files.copy_of(pieces)

    def stream(self, attachment: dict[str, Any]) -> Any:
        """A stored attachment's bytes, a piece at a time."""
        pieces = files.pieces_of(self._own_line(), self.lease_id, attachment)

        async def awaited() -> AsyncIterator[bytes]:
            while piece := await asyncio.to_thread(next, pieces, b""):
                yield piece

        return awaited() if asyncio._get_running_loop() else pieces

    def _own_line(self) -> Line:
        if not (self.line and self.line.is_ours):
            raise RuntimeError("only the agent's own process can speak for a run, not a child of it")
        return self.line
