"""Run our turns on Raven's scheduler, and catch what they say, do and ask."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from raven_reliability.bridge.host import Inbound, Place, Reporter, TurnFailed
from raven_reliability.bridge.internals.hooks import hook, require

log = logging.getLogger("raven_reliability.bridge")

# For cron and the heartbeat, which are no turns of ours. A model's error can quote a key or a prompt.
MODEL_ERROR = "Sorry, I encountered an error calling the AI model."
# Raven takes a 429 that means no credit for a rate limit.
NO_CREDIT = re.compile(r"insufficient.(quota|credit|balance|funds)|credit.balance|current.quota", re.IGNORECASE)
MODEL_ERRORS = {"billing": "no_credit", "auth": "bad_key", "rate_limit": "rate_limited", "context_overflow": "too_long"}
# Running these again does no harm. `tool_call` only passes on to another tool, and a question is stored as it is asked.
READ_ONLY = {"read_file", "list_dir", "grep", "find", "web_search", "web_fetch", "read_skill", "tool_search"}
READ_ONLY |= {"tool_call", "ask_user"}
MOST_BURSTS = 3


@dataclass(repr=False)
class Turn:
    reporter: Reporter
    last_words: list[str] = field(default_factory=list)
    failure: str | None = None
    tools_running: int = 0
    error_kind: str = ""  # of the latest call to the model that failed


_current: ContextVar[Turn | None] = ContextVar("turn", default=None)


def lane_of(place: Place) -> str:
    return place.thread or f"{place.adapter}:{place.chat_id}"


def words_of(event: Any) -> tuple[str, Sequence[str]] | None:
    """What a channel would show of an event: its text and its files."""
    if isinstance(event, hook("Text")):
        return event.content, ()
    return ("", [media.path for media in event.media]) if isinstance(event, hook("MediaOut")) else None


class Spine:
    """`announce` takes the words of Raven's own turns. It returns False if they are for no channel of ours."""

    def __init__(self, agent: Any, scheduler: Any, announce: Callable[[Any, Any], Awaitable[bool]]) -> None:
        require(agent, "tools", "sessions", "provider", "decision_consumer")
        require(scheduler, "_pools", "_runner")
        self.agent, self.scheduler, self._announce = agent, scheduler, announce
        self._turns: dict[int, Turn] = {}  # by the id of the request
        self._broker: Any = None
        self._narrowing: set[asyncio.Task[Any]] = set()
        self._run, scheduler._runner.run = scheduler._runner.run, self._run_request
        self._execute, agent.tools.execute = agent.tools.execute, self._run_tool
        self._think, agent._run_agent_loop = agent._run_agent_loop, self._run_model
        agent.provider.chat_with_retry = partial(_call_model, agent.provider.chat_with_retry)
        if agent.decision_consumer:  # Sentinel acts on a pick from its menu without any tool
            executor = agent.decision_consumer.executor
            executor.execute = partial(_act_on_pick, executor.execute)
        self._await_question = hook("Broker").await_question
        hook("Broker").await_question = lambda *arguments, **options: self._ask(*arguments, **options)

    async def run(self, message: Inbound, reporter: Reporter) -> str:
        if self._broker and self._broker.reply(lane_of(message.place), message.text):
            return ""  # it answers a turn of Raven's own, such as a subagent's, which is holding the lane
        request, turn = _request(message), Turn(reporter)
        self._turns[id(request)] = turn
        handle = self.scheduler.submit(request)
        try:
            outcome = await asyncio.shield(handle.result())  # the lane must be the one to resolve its future
        except asyncio.CancelledError:
            handle.cancel()
            raise
        finally:
            del self._turns[id(request)]
        if turn.failure or outcome is None:
            raise TurnFailed(turn.failure or "agent_error", remembered=outcome is not None)
        return "\n\n".join(turn.last_words)

    def remember(self, place: Place, request: str, note: str) -> None:
        session = self.agent.sessions.get_or_create(lane_of(place))
        exchange = [{"role": "user", "content": request}, {"role": "assistant", "content": note}]
        self.agent._save_turn(session, [message for message in exchange if message["content"]], 0)
        self.agent.sessions.save(session)

    async def _run_request(self, request: Any, emit: Any, drain: Any) -> Any:
        turn = self._turns.get(id(request))
        _current.set(turn)

        async def hear(event: Any) -> None:
            if not turn:  # not through Raven's queue, so that the words are stored by the time that its turn ends
                if not await self._announce(event.source or request.source, event):
                    await emit(event)
            elif (words := words_of(event)) is None:
                await emit(event)
            elif turn.tools_running or words[1]:
                await turn.reporter.say(*words)
            else:  # the ending goes with `complete`, in one commit
                turn.last_words.append(words[0])

        if not turn:
            return await self._run(request, hear, drain)
        try:
            return await self._run(request, hear, lambda: list(map(_request, turn.reporter.read())))
        except Exception as error:
            log.warning("A turn raised %s.", type(error).__name__)
            turn.failure = "agent_error"
            raise asyncio.CancelledError from None  # for any other ending Raven would add an apology to our notice
        finally:
            _current.set(None)

    async def _run_tool(self, name: str, params: dict[str, Any]) -> Any:
        tool = partial(self._execute, name, params)
        if not (turn := _current.get()):
            return await tool()
        turn.tools_running += 1
        try:
            if name in READ_ONLY or not self.agent.tools.has(name):
                result = await tool()
            else:
                result = await turn.reporter.do(name, json.dumps(params, ensure_ascii=False, default=str), tool)
        finally:
            turn.tools_running -= 1
        await turn.reporter.catch_up()  # Raven reads its messages before each call to the model, but cannot wait there
        return result

    async def _run_model(self, messages: list[Any], **options: Any) -> Any:
        if turn := _current.get():
            await turn.reporter.catch_up()
        text, tools, messages, outcome = await self._think(messages, **options)
        for _ in range(MOST_BURSTS):
            # The rest of a burst came just too late. Nobody has seen this answer, so give one to all of it instead.
            if not turn or tools or outcome.status != "completed" or not await turn.reporter.catch_up(burst_only=True):
                break
            text, tools, messages, outcome = await self._think(messages[:-1], **options)
        if outcome.status == "error":
            if turn:
                turn.failure = MODEL_ERRORS.get("billing" if NO_CREDIT.search(text) else turn.error_kind, "model_error")
            text = MODEL_ERROR
        return text, tools, messages, outcome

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


async def _call_model(call: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> Any:
    response = await call(*arguments, **options)
    if response.error_classification and (turn := _current.get()):
        turn.error_kind = response.error_classification.category
    return response


async def _act_on_pick(execute: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> Any:
    act = partial(execute, *arguments, **options)
    return await (turn.reporter.do("sentinel", "a pick from its menu", act) if (turn := _current.get()) else act())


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
