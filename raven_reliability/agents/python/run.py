"""What the function receives. Each verb that it may say is a method here."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from raven_reliability.agents.python.line import Line
from turns.runners.base import Run
from turns.runners.verbs import Answer, Emit, Verb


class AgentRun(Run):
    """It holds only data, so that it can be copied, and pickled for a child process."""

    line: ClassVar[Line | None] = None

    def emit(self, text: str, key: str | None = None, attachments: Sequence[dict[str, str]] = ()) -> Any:
        """Say something before the ending. Give a `key` if a second run of the turn may say it again."""
        return self._say(Emit(key=key or uuid.uuid4().hex, text=text, attachments=attachments))

    def _say(self, verb: Verb[Answer], value_of: Callable[[Answer], Any] = lambda _: None) -> Any:
        """Wait until the verb is committed. On an event loop, return something to await instead."""
        if not (self.line and self.line.is_ours):
            raise RuntimeError("only the agent's own process can speak for a run, not a child of it")
        answer = self.line.ask(self.lease_id, verb)

        async def later() -> Any:
            return value_of(await asyncio.wrap_future(answer))

        return later() if asyncio._get_running_loop() else value_of(answer.result())
