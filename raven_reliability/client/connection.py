"""Calls to the API. Each is repeated until the service answers, which its keys make harmless."""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self, TypedDict
from urllib.request import getproxies

import aiohttp
from yarl import URL

from outbox.base.backoff import Backoff
from outbox.base.proxies import proxy_for
from raven_reliability.client.messages import Attachment, Quote

log = logging.getLogger("raven_reliability.client")

DEFAULT_URL = "http://127.0.0.1:8420"
# After an outage a holder has one lease period to renew, and that may be set as low as a second or two.
BETWEEN_TRIES = Backoff(0.05, 0.5, jitter=0.5)
ANSWER_SECONDS = 15
POLL_SECONDS = 25
MAX_REQUEST_BYTES = 4 * 1024 * 1024
BAD_INPUT = (400, 413, 422)


class DeliveryStatus(TypedDict):
    id: str
    state: str
    code: str | None
    attempts: int


class TurnStatus(TypedDict):
    id: str
    state: str
    reason: str | None
    runs: int
    merged_into: str | None
    delivery: DeliveryStatus


class Refused(Exception):
    """The service said no, and repeating would not help."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(f"{status} {detail}")
        self.status, self.code, self.detail = status, code, detail


class Client:
    """Use it as `async with Client(url, token) as client`. To limit a call's time, use `asyncio.timeout`."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self._token = url.rstrip("/"), token
        self._in_outage = False

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._proxies = getproxies()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def accept(
        self,
        channel: str,
        conversation: str,
        message_id: str,
        text: str,
        *,
        sender: str | None = None,
        origin: str | None = None,
        attachments: Sequence[Attachment] = (),
        context: Mapping[str, Any] | None = None,
        sender_name: str = "",
        direct: bool = False,
        quotes: Sequence[Quote] = (),
        omitted: bool = False,
        place: str = "",
    ) -> TurnStatus:
        """Store a message. Acknowledge it to its platform only once this has returned."""
        body = {"channel": channel, "conversation": conversation, "message_id": message_id, "text": text}
        extras = {"sender": sender, "origin": origin, "attachments": attachments, "context": dict(context or {})}
        about = {"sender_name": sender_name, "direct": direct, "quotes": quotes, "omitted": omitted, "place": place}
        status: TurnStatus = await self.call("POST", "/turns", body | extras | about)
        return status

    async def announce(
        self,
        channel: str,
        conversation: str,
        key: str,
        text: str,
        *,
        attachments: Sequence[Attachment] = (),
        context: Mapping[str, Any] | None = None,
    ) -> DeliveryStatus:
        """Queue a message that answers no turn, once per key."""
        body = {"channel": channel, "conversation": conversation, "key": key, "text": text}
        extras = {"attachments": attachments, "context": dict(context or {})}
        status: DeliveryStatus = await self.call("POST", "/deliveries", body | extras)
        return status

    async def turn(self, turn_id: str) -> TurnStatus:
        status: TurnStatus = await self.call("GET", f"/turns/{turn_id}")
        return status

    async def claim(self, path: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        """Long-poll until there is something."""
        while not (items := (await self.call("POST", path, body | {"wait": POLL_SECONDS}))["items"]):
            pass
        return list(items)

    async def call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Any call under /api/v1. Raises `Refused` for a final answer that is not a success."""
        timeout = aiohttp.ClientTimeout(total=ANSWER_SECONDS + (body or {}).get("wait", 0), connect=5)
        url, data, tries = f"{self.url}/api/v1{path}", _encode(body), 0
        # Not among the session's headers, which aiohttp would show to the proxy.
        headers = {"Authorization": f"Bearer {self._token}"}
        request = partial(self._http.request, headers=headers, proxy=self._proxy(), allow_redirects=False)
        while True:
            try:
                async with request(method, url, data=data, timeout=timeout) as answer:
                    asked = answer.headers.get("Retry-After", "")
                    if answer.status < 500 and answer.status not in (408, 429):
                        result = await _read(answer)
                        self._note_outage(False)
                        return result
                    if answer.status == 429 and asked.isdigit():
                        await asyncio.sleep(int(asked))
            except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
                raise Refused(0, "bad_url", "the service's URL must start with http:// or https://") from None
            except (aiohttp.ClientError, OSError):
                pass
            self._note_outage(True)
            await asyncio.sleep(BETWEEN_TRIES.after_tries(tries := tries + 1))

    def _proxy(self) -> URL | None:
        try:
            return proxy_for(URL(self.url), self._proxies)
        except ValueError:
            raise Refused(0, "bad_url", "the service's URL, and any proxy's, must be an http(s):// one") from None

    def _note_outage(self, in_outage: bool) -> None:
        if in_outage != self._in_outage:
            log.warning("The service is not answering; waiting for it." if in_outage else "The service is back.")
        self._in_outage = in_outage


def _encode(body: dict[str, Any] | None) -> aiohttp.BytesPayload | None:
    if body is None:
        return None
    try:
        data = json.dumps(body).encode()
    except (TypeError, ValueError, RecursionError):
        raise Refused(400, "malformed", "body: cannot be written as JSON") from None
    # A server may hang up on a body that it will not read, and we would take that for an outage for ever.
    if len(data) > MAX_REQUEST_BYTES:
        raise Refused(413, "too_large", "request: must be at most 4 MiB")
    return aiohttp.BytesPayload(data, content_type="application/json")


async def _read(answer: aiohttp.ClientResponse) -> Any:
    # A proxy's refusal, or another program on that port, does not answer in JSON.
    body = await answer.json() if answer.content_type == "application/json" else None
    if answer.status < 300 and body is not None:
        return body
    match body:
        case {"code": code, "detail": detail}:
            raise Refused(answer.status, code, detail)
    raise Refused(answer.status, f"http_{answer.status}", "the answer is not from the API; check the URL")
