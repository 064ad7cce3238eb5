"""Run our turns on Raven's scheduler, and catch what they say, do and ask."""

import asyncio
import logging
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from raven_reliability.bridge.host import Inbound, Place, Reporter, TurnFailed
from raven_reliability.bridge.internals.hooks import hook, require

log = logging.getLogger("raven_reliability.bridge")

# For cron and the heartbeat, which are no turns of ours. A model's error can quote a key or a prompt.
MODEL_ERROR = "Sorry, I encountered an error calling the AI model."


@dataclass(repr=False)
class Turn:
    reporter: Reporter
    last_words: list[str] = field(default_factory=list)
    failure: str | None = None
    tools_running: int = 0


_current: ContextVar[Turn | None] = ContextVar("turn", default=None)


def lane_of(place: Place) -> str:
    return place.thread or f"{place.adapter}:{place.chat_id}"


def words_of(event: Any) -> tuple[str, Sequence[str]] | None:
    """What a channel would show of an event: its text and its files."""
    if isinstance(event, hook("Text")):
        return event.content, ()
    return ("", [media.path for media in event.media]) if isinstance(event, hook("MediaOut")) else None


class Spine:
    def __init__(self, agent: Any, scheduler: Any) -> None:
        require(agent, "tools", "subagents", "decision_consumer")
        require(scheduler, "_pools", "_runner")
        self.agent, self.scheduler = agent, scheduler
        self._turns: dict[int, Turn] = {}  # by the id of the request
        self._broker: Any = None
        self._narrowing: set[asyncio.Task[Any]] = set()
        self._run, scheduler._runner.run = scheduler._runner.run, self._run_request
        self._execute, agent.tools.execute = agent.tools.execute, self._run_tool
        self._think, agent._run_agent_loop = agent._run_agent_loop, self._run_model
        self._await_question = hook("Broker").await_question
        hook("Broker").await_question = lambda *arguments, **options: self._ask(*arguments, **options)

    async def run(self, message: Inbound, reporter: Reporter) -> str:
        lane = lane_of(message.place)
        if self._broker and self._broker.reply(lane, message.text):
            return ""  # it answers a turn of Raven's own, such as a subagent's, which is holding the lane
        request, turn = _request(message), Turn(reporter)
        self._turns[id(request)] = turn
        handle = self.scheduler.submit(request)
        try:
            outcome = await asyncio.shield(handle.result())  # the lane must be the one to resolve its future
        except asyncio.CancelledError:
            handle.cancel()
            await self.agent.subagents.cancel_by_session(lane)
            raise
        finally:
            del self._turns[id(request)]
        if turn.failure or outcome is None:
            raise TurnFailed(turn.failure or "agent_error")
        return "\n\n".join(turn.last_words)

    async def _run_request(self, request: Any, emit: Any, drain: Any) -> Any:
        turn = self._turns.get(id(request))
        _current.set(turn)
        if not turn:
            return await self._run(request, emit, drain)

        async def hear(event: Any) -> None:
            if (words := words_of(event)) is None:
                await emit(event)
            elif turn.tools_running or words[1]:
                await turn.reporter.say(*words)
            else:  # the ending goes with `complete`, in one commit
                turn.last_words.append(words[0])

        try:
            if self.agent.decision_consumer:  # Sentinel acts on a pick from its menu without any tool
                await turn.reporter.start()
            return await self._run(request, hear, drain)
        except Exception as error:
            log.warning("A turn raised %s.", type(error).__name__)
            turn.failure = "agent_error"
            raise asyncio.CancelledError from None  # for any other ending Raven would add an apology to our notice
        finally:
            _current.set(None)

    async def _run_tool(self, *arguments: Any, **options: Any) -> Any:
        if not (turn := _current.get()):
            return await self._execute(*arguments, **options)
        await turn.reporter.start()
        turn.tools_running += 1
        try:
            return await self._execute(*arguments, **options)
        finally:
            turn.tools_running -= 1

    async def _run_model(self, *arguments: Any, **options: Any) -> Any:
        text, *middle, outcome = await self._think(*arguments, **options)
        if outcome.status == "error":
            text = MODEL_ERROR
            if turn := _current.get():
                turn.failure = "model_error"
        return (text, *middle, outcome)

    async def _ask(self, broker: Any, lane: str, *, prompt: str, choices: Any = None, **options: Any) -> Any:
        """Raven's own wait goes on by itself after ten minutes, and swallows a cancellation. Ours does neither."""
        turn = _current.get()
        if not (turn and turn.tools_running):
            self._broker = broker
            return await self._await_question(broker, lane, prompt=prompt, choices=choices, **options)
        # A question can wait for a day, so lend out this turn's place in the pool.
        pool = self.scheduler._pools.for_origin(hook("Origin").USER)
        pool.release()
        try:
            numbered = (f"{number}. {choice}" for number, choice in enumerate(choices or (), start=1))
            return await turn.reporter.ask("\n".join([prompt, *numbered])) or "(an empty message)"
        finally:
            self._narrowing.add(narrowing := asyncio.create_task(pool.acquire()))
            narrowing.add_done_callback(self._narrowing.discard)


def _request(message: Inbound) -> Any:
    place, chat_types = message.place, hook("ChatType")
    source = hook("Source")(
        channel=place.adapter,
        chat_id=place.chat_id,
        sender_id=message.sender,
        chat_type=chat_types.GROUP if place.extras.get("chat_type") == "group" else chat_types.DM,
        extras=place.extras,
    )
    media = [hook("Media")(path=path, mime="application/octet-stream", kind="file") for path in message.files]
    return hook("TurnRequest")(
        origin=hook("Origin").USER, source=source, text=message.text, media=media, conversation=place.thread
    )
