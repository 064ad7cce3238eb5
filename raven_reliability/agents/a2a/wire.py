"""A2A 1.0 on the wire: JSON-RPC calls, and the parts of their answers that we read."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from aiohttp import ClientError, ClientSession, ClientTimeout
from pydantic import BaseModel, Field
from yarl import URL

from outbox.base.content import Id, Label
from outbox.base.http import NEVER_LEFT, Oversized, retry_after
from outbox.ids import digest
from raven_reliability.agents.a2a.bodies import read_body
from turns.runners.embedding import json_request
from turns.runners.spool import Spool
from turns.runners.trial import whole_body
from turns.runners.wire import Wire

NOT_FOUND, NOT_CANCELABLE, INVALID_PARAMS, INTERNAL = "a2a_32001", "a2a_32002", "a2a_32602", "a2a_32603"
FILES_REFUSED = ("http_413", "a2a_32005")  # the second is for a type of content
KEY_REFUSED = ("http_401", "http_403")
CALL_SECONDS = 20  # short enough to fetch both the card and the task in a run's `last_look`
Shape = TypeVar("Shape", bound=BaseModel)


class Fault(Exception):
    """A call that brought no result. Unless it is of a kind below, repeating the call will not help."""

    def __init__(self, code: str, retry_after: float | None = None) -> None:
        self.code, self.retry_after = code, retry_after


class Unavailable(Fault):
    """A temporary fault. The request may have been acted on."""


class Unsent(Unavailable):
    """A temporary fault. The request was not acted on."""


class Part(Wire):
    text: str = ""
    url: str = ""
    raw: str | None = None
    data: Any = None
    filename: str = ""
    media_type: str = ""


class Artifact(Wire):
    artifact_id: str = ""
    parts: list[Part] = []

    @property
    def content_digest(self) -> str:
        """Differs between artifacts, and changes when this one does."""
        return digest(self.model_dump_json(include={"parts", "artifact_id", "message_id"}))


class Message(Artifact):
    message_id: str = ""
    role: str = ""
    context_id: Label = ""


class Status(Wire):
    state: str = Field("TASK_STATE_UNSPECIFIED", pattern="^TASK_STATE_")
    message: Message | None = None
    timestamp: Label = ""


class Task(Wire):
    id: Id
    context_id: Label = ""
    status: Status
    artifacts: list[Artifact] = []
    history: list[Message] = []

    def holds(self, message_id: str) -> bool:
        return any(message.message_id == message_id for message in self.history)


class Sent(Wire):
    task: Task | None = None
    message: Message | None = None


class Page(Wire):
    tasks: list[Task] = []
    next_page_token: str = ""


class Interface(Wire):
    url: str = ""
    protocol_binding: str = ""
    protocol_version: str = "1.0"
    tenant: str = ""


class Card(Wire):
    supported_interfaces: list[Interface] = []


def words(pieces: Sequence[Artifact]) -> tuple[str, list[dict[str, str]]]:
    """Text and attachments. A streamed artifact is cut into parts anywhere, so nothing goes between its parts.

    An attachment with `raw` has yet to be stored.
    """
    texts = ["".join(map(_text, piece.parts)).strip("\n") for piece in pieces]
    files = [_file(part) for piece in pieces for part in piece.parts if part.url or part.raw is not None]
    return "\n\n".join(filter(None, texts)), files


def _file(part: Part) -> dict[str, str]:
    described = {key: value for key, value in (("name", part.filename), ("type", part.media_type)) if value}
    return described | ({"url": part.url} if part.raw is None else {"raw": part.raw})


def _text(part: Part) -> str:
    return part.text if part.data is None else f"\n{json.dumps(part.data, ensure_ascii=False)}\n"


class Server:
    def __init__(self, http: ClientSession, url: str, api_key: str | None) -> None:
        self._http, self._url = http, URL(url)
        self._endpoint: URL | None = None
        self._tenant: dict[str, str] = {}
        # A connection for each call: a reused one that the server had just closed would look like a lost answer.
        self._headers = {"A2A-Version": "1.0", "Connection": "close"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"

    async def endpoint(self) -> URL:
        self._endpoint = self._endpoint or await self._discover()
        return self._endpoint

    async def _discover(self) -> URL:
        base = self._url.path.rstrip("/")
        try:
            body = await self._request("GET", self._url.with_path(f"{base}/.well-known/agent-card.json"), CALL_SECONDS)
            ways = [way for way in Card.model_validate(body).supported_interfaces if way.protocol_binding == "JSONRPC"]
            way = min(ways, key=lambda way: not way.protocol_version.startswith("1"))
            named = URL(way.url)
        except Unavailable:
            raise
        except (Fault, ValueError):
            return self._url
        self._tenant = {"tenant": way.tenant} if way.tenant else {}
        # Only the path is taken: a card must not send the key and the messages to another host.
        if base and (named.host, named.port) != (self._url.host, self._url.port):
            return self._url
        return self._url.with_path(named.path).with_query(named.query or self._url.query)

    async def call(
        self,
        method: str,
        params: dict[str, Any],
        shape: type[Shape],
        seconds: float | None = CALL_SECONDS,
        spool: Spool | None = None,
    ) -> Shape:
        """Without a spool, the files in its answer are cut short."""
        endpoint = await self.endpoint()
        match await self._request("POST", endpoint, seconds, self._envelope(method, params), spool):
            case {"error": {"code": int(number)}}:
                code = f"a2a_{abs(number)}"
                raise Unavailable(code) if code == INTERNAL else Fault(code)
            case {"result": result}:
                with _as_faults():
                    return shape.model_validate(result)
        raise Fault("bad_answer")

    async def call_whole(self, method: str, params: dict[str, Any]) -> tuple[int, str]:
        """Only for the test prompt: the status, and the server's own words."""
        endpoint = await self.endpoint()
        request = json_request(self._envelope(method, params), self._headers)
        async with self._http.post(endpoint, **request, allow_redirects=False) as response:
            return response.status, await whole_body(response)

    def _envelope(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | self._tenant}

    async def _request(
        self, method: str, url: URL, seconds: float | None, body: Any = None, spool: Spool | None = None
    ) -> Any:
        timeout = ClientTimeout(connect=self._http.timeout.connect)
        request = json_request(body, self._headers) if body else {"headers": self._headers}
        with _as_faults():
            async with (
                asyncio.timeout(seconds) as limit,
                self._http.request(method, url, **request, timeout=timeout, allow_redirects=False) as response,
            ):
                if response.status == 200:
                    return await read_body(response, spool, limit)
                if response.status == 429:
                    raise Unsent("http_429", retry_after(response))
                passing = response.status >= 500 and response.status != 501
                raise (Unavailable if passing else Fault)(f"http_{response.status}")


@contextmanager
def _as_faults() -> Iterator[None]:
    try:
        yield
    except NEVER_LEFT:
        raise Unsent("unreachable") from None
    except (ClientError, OSError):
        raise Unavailable("connection_lost") from None
    except Oversized:
        raise Fault("answer_too_large") from None
    except ValueError:
        raise Fault("bad_answer") from None
