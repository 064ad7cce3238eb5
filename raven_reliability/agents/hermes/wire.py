"""The calls of hermes's API server. No error carries its words, which may quote a sender or a key."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from aiohttp import ClientError, ClientResponse, ClientSession, ClientTimeout
from pydantic import AliasChoices, BaseModel, Field
from yarl import URL

from outbox.base.http import NEVER_LEFT, Oversized, read_json, retry_after
from outbox.base.secret import Secret
from turns.runners.embedding import json_request
from turns.runners.events import MAX_EVENT_BYTES, Events
from turns.runners.spool import Spool
from turns.runners.trial import whole_body

NOT_FOUND, NOT_PENDING, KEY_REFUSED = "http_404", "http_409", ("http_401", "http_403")
UNREACHABLE, BAD_ANSWER, TOO_LARGE = "unreachable", "bad_answer", "answer_too_large"
WAITING, ENDED = "waiting_for_approval", ("completed", "failed", "cancelled")

MOST_REQUEST_BYTES = 10_000_000  # hermes refuses more
MOST_ANSWER_BYTES = 32 * 2**20  # of a session, which hermes compacts long before that
CALL_SECONDS = 60
SILENCE_SECONDS = 75  # an idle stream gets a comment every 30
STOP_WAITS = (0.1, 0.4, 0.5, 1, 1, 2)  # a stop usually takes under a second


class Wire(BaseModel, hide_input_in_errors=True):
    answered_at: float | None = None  # by hermes's clock, to the second


class Accepted(Wire):
    run_id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,200}$")  # with `\w`, which is all of Unicode, it takes 20 MB


class Status(Wire):
    status: str
    output: str | None = None
    updated_at: float | None = None


class Event(Wire):
    event: str = ""
    timestamp: float | None = None
    delta: str | None = None
    tool: str | None = None
    command: str | None = None
    description: str | None = None
    output: str | None = None


class Message(Wire):
    id: int | str | None = None
    role: str
    content: Any = None
    tool_calls: list[dict[str, Any]] | None = None
    finish_reason: str | None = None


class Session(Wire):
    session_id: str | None = None  # another than was asked for, if compacting has moved it
    messages: list[Message] = Field([], validation_alias=AliasChoices("data", "messages"))


Answer = TypeVar("Answer", bound=Wire)


class Fault(Exception):
    """`refused` says that the request provably began nothing, and `passing` that it may do better later."""

    def __init__(self, code: str, *, refused: bool = False, passing: bool = True, wait: float | None = None) -> None:
        super().__init__(code)
        self.code, self.refused, self.passing, self.retry_after = code, refused, passing, wait


@dataclass(repr=False)
class Server:
    http: ClientSession
    base: URL
    api_key: Secret | None

    async def check(self) -> None:
        await self._call("GET", "health", Wire)

    async def submit(self, body: dict[str, Any]) -> str:
        return (await self._call("POST", "v1/runs", Accepted, body)).run_id

    async def status(self, run_id: str) -> Status | None:
        """None if hermes does not know the run: it has restarted, or the run ended over an hour ago."""
        return await self._find(f"v1/runs/{run_id}", Status)

    async def session(self, session_id: str) -> Session:
        return await self._find(f"api/sessions/{session_id}/messages", Session) or Session()

    async def decide(self, run_id: str, choice: str) -> bool:
        """Answer the run's oldest request for approval, whichever that is. False if it has none."""
        try:
            await self._call("POST", f"v1/runs/{run_id}/approval", Wire, {"choice": choice})
        except Fault as fault:
            if fault.code in (NOT_FOUND, NOT_PENDING):
                return False
            raise
        return True

    async def stop(self, run_id: str) -> bool:
        """Whether the run is seen to have ended, within a few seconds."""
        try:
            await self._call("POST", f"v1/runs/{run_id}/stop", Wire, {})
            for wait in STOP_WAITS:
                await asyncio.sleep(wait)
                if await self.has_ended(run_id):
                    return True
        except Fault as fault:
            return fault.code == NOT_FOUND
        return False

    async def has_ended(self, run_id: str) -> bool:
        return not (found := await self.status(run_id)) or found.status in ENDED

    async def events(self, run_id: str) -> AsyncGenerator[Event, None]:
        """Every event from the first, until one cannot be read. hermes gives a run's events only once."""
        url, timeout = self.base / f"v1/runs/{run_id}/events", ClientTimeout(connect=5, sock_read=SILENCE_SECONDS)
        with Spool() as spool, suppress(ClientError, OSError, ValueError, RecursionError):
            async with self.http.get(url, headers=self._headers(), timeout=timeout, allow_redirects=False) as response:
                reader = Events(spool)
                async for chunk in response.content.iter_any():
                    for name, data in reader.feed(chunk):
                        event = Event.model_validate(json.loads(spool.restored(data.decode(), MAX_EVENT_BYTES)))
                        event.event = event.event or name.decode()
                        yield event

    async def call_whole(self, method: str, path: str, body: Any = None) -> tuple[int, str]:
        """Only for the test prompt: the status, and hermes's own words."""
        async with self.http.request(method, self.base / path, **self._request(body)) as response:
            return response.status, await whole_body(response)

    async def _find(self, path: str, shape: type[Answer]) -> Answer | None:
        try:
            return await self._call("GET", path, shape)
        except Fault as fault:
            if fault.code == NOT_FOUND:
                return None
            raise

    async def _call(self, method: str, path: str, shape: type[Answer], body: Any = None) -> Answer:
        try:
            async with (
                asyncio.timeout(CALL_SECONDS),
                self.http.request(method, self.base / path, **self._request(body)) as response,
            ):
                if response.status >= 300:
                    raise await _refusal(response)
                if shape is Wire:
                    return shape()
                found = await read_json(response, MOST_ANSWER_BYTES)
                answer = shape.model_validate({"data": found} if isinstance(found, list) else found)
                answer.answered_at = _date_of(response)
                return answer
        except NEVER_LEFT:
            raise Fault(UNREACHABLE, refused=True) from None
        except (ClientError, OSError):
            raise Fault("connection_lost") from None
        except ValueError as error:
            raise Fault(TOO_LARGE if isinstance(error, Oversized) else BAD_ANSWER, passing=False) from None

    def _request(self, body: Any) -> dict[str, Any]:
        request = {"headers": self._headers()} if body is None else json_request(body, self._headers())
        return {**request, "allow_redirects": False}

    def _headers(self) -> dict[str, str]:
        # A connection of its own: a reused one that hermes had just closed would leave a request in doubt.
        return {"Connection": "close"} | ({"Authorization": f"Bearer {self.api_key.reveal()}"} if self.api_key else {})


async def _refusal(response: ClientResponse) -> Fault:
    """hermes checks a request before it begins any work. A 5xx may be a proxy's, about a request that got through."""
    status = response.status
    draining = status == 503 and b"gateway_draining" in await response.content.read(4096)
    passing = status >= 500 or status in (408, 429)
    return Fault(f"http_{status}", refused=status < 500 or draining, passing=passing, wait=retry_after(response))


def _date_of(response: ClientResponse) -> float | None:
    with suppress(ValueError):
        return parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
    return None
