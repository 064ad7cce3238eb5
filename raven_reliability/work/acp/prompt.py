"""One prompt, from its sending to its end. It outlives its job whenever a question gives up the lease."""

import asyncio
import re
import time
import uuid
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from acp import RequestError

from raven_reliability.work.acp.agent import Agent, Json
from raven_reliability.work.acp.requests import Request, read_request
from raven_reliability.work.acp.speech import Speech

CANCEL_SECONDS = 10
HERMES_ANSWER_SECONDS = 50  # it denies after 60, and does not say so
AUTH_REQUIRED = -32000
# hermes answers a /steer with a chunk in the midst of the running prompt's own.
STEER_TAKEN, STEER_FAILED = "⏩ Steer queued", "⚠️ Steer failed"
# Raven ends a failed turn as a success. Its last chunk is then the error, with a JSON-RPC code.
RAVEN_ERROR = re.compile(r" \(code -32\d{3}\)$")


class Prompt:
    def __init__(self, agent: Agent, session_id: str, blocks: list[Json], speech: Speech) -> None:
        self.id, self.agent, self.session_id, self.speech = uuid.uuid4().hex, agent, session_id, speech
        self.requests: list[Request] = []  # until the sender has answered each, or been told of it
        self.changed = asyncio.Event()
        self.stop_reason = self.error = ""
        self.steer_read_after: float = -1  # hermes reads its latest steer once there are more tool events than this
        self._is_cancelled = False
        self._open_calls = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self.begin(self._send(blocks))

    @property
    def has_ended(self) -> bool:
        return not self._open_calls

    def begin(self, call: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The prompt lasts as long as any of these: a steer that comes too late may be run as a prompt itself."""

        async def make() -> None:
            try:
                await call
            finally:
                self._open_calls -= 1  # not in a callback, by which time the next update may have been heard
                self.changed.set()

        self._open_calls += 1
        self._tasks.add(task := asyncio.create_task(make()))
        task.add_done_callback(self._tasks.discard)
        return task

    def hear(self, update: Json) -> None:
        match update:
            case {"content": {"text": str(text)}} if self.agent.is_hermes and text.startswith(STEER_TAKEN):
                self.steer_read_after = self.speech.tool_events
                return
            case {"content": {"text": str(text)}} if self.agent.is_hermes and text.startswith(STEER_FAILED):
                self.steer_read_after = float("inf")
                return
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}} if self.agent.is_raven:
                self.error = "agent_error" if RAVEN_ERROR.search(text) else ""
                if self.error:
                    return
            case {"toolCallId": str(id), "status": "completed" | "failed"}:  # it has gone on without the answer
                for request in self.requests:
                    if request.tool_id == id:
                        request.refuse()
        self.speech.hear(update)
        self.changed.set()

    async def decide(self, method: str, params: Json, seconds: float) -> Json:
        request = read_request(method, params, self.speech.tools)
        request.closes_at = time.monotonic() + min(seconds, HERMES_ANSWER_SECONDS if self.agent.is_hermes else seconds)
        self.requests.append(request)
        self.changed.set()
        if self._is_cancelled:
            request.withdraw()
        return await request.response

    async def cancel(self) -> None:
        """An agent that does not stop cleanly is retired. hermes seldom does, and then queues every later prompt."""
        if self.has_ended:
            return
        self._is_cancelled = True
        with suppress(TimeoutError):
            async with asyncio.timeout(CANCEL_SECONDS):
                await self.agent.cancel(self.session_id)  # first, or it would take the withdrawal for a mere denial
                for request in self.requests:
                    request.withdraw()
                while not self.has_ended:
                    self.changed.clear()
                    await self.changed.wait()
        self.agent.retiring |= not self.stop_reason or self.agent.is_hermes

    async def _send(self, blocks: list[Json]) -> None:
        try:
            result = await self.agent.call("session/prompt", sessionId=self.session_id, prompt=blocks)
            self.stop_reason = str(result.get("stopReason", "end_turn"))
        except (RequestError, ConnectionError) as error:
            self.error = code_of(error)
            self.agent.retiring |= self.agent.is_hermes  # its session stays busy
        for request in self.requests:
            request.withdraw()


def code_of(error: Exception) -> str:
    """An error's own words may quote a message or a key."""
    if isinstance(error, RequestError):
        return "agent_not_signed_in" if error.code == AUTH_REQUIRED else "agent_error"
    return "agent_exited" if isinstance(error, ConnectionError) else "agent_not_started"
