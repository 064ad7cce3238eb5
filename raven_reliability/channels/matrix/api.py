"""Calls to a homeserver's client API, and what its errors mean."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from aiohttp import ClientResponse, ClientSession, ClientTimeout, Payload
from yarl import URL

from outbox.base.content import as_code
from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS, retry_after
from outbox.transport import Outcome
from raven_reliability.channels.answers import Refusal, read_object

Json = dict[str, Any]

PAGE_SIZE = 100
# So that a dead connection cannot leave the listener deaf unnoticed. An account's first /sync is slow.
TIMEOUTS = ClientTimeout(connect=5, sock_read=90)
# One /sync holds events of up to 64 KiB from every room, and refusing it would stop the cursor for good.
LARGEST_ANSWER_BYTES = 256 * 1024 * 1024
# These come as 403 or 404 too, but are about the account or the address, and not about one room.
ACCOUNT_FAULTS = {
    "M_CONSENT_NOT_GIVEN",
    "M_RESOURCE_LIMIT_EXCEEDED",
    "M_UNRECOGNIZED",
    "M_USER_DEACTIVATED",
    "M_USER_LOCKED",
    "M_USER_SUSPENDED",
}


def _refusal(status: int, errcode: str = "", wait: float | None = None) -> Refusal:
    code = as_code(errcode or f"http_{status}")
    is_about_the_request = status == 413 or (400 <= status < 500 and status != 401 and bool(errcode))
    if status in (408, 429):  # limits are per account
        outcome = Outcome(outcome="retry", code=code, retry_after=wait, scope="channel")
    elif is_about_the_request and errcode not in ACCOUNT_FAULTS:
        outcome = Outcome(outcome="rejected", code=code)
    else:
        unsure = status >= 500 or status == 200
        outcome = Outcome(outcome="unknown" if unsure else "blocked", code=code, retry_after=wait)
    return Refusal(outcome, wait, status)


def string_in(answer: Json, key: str) -> str:
    """A field without which a 200 is of no use."""
    if not isinstance(value := answer.get(key), str):
        raise _refusal(200)
    return value


def dig(value: Any, *keys: str) -> Any:
    """Anyone in a room can put any JSON in an event, so no level of it is sure to be an object."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def encode(body: Json) -> bytes:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Api:
    http: ClientSession
    homeserver: str
    token: str = field(repr=False)

    def url(self, *path: str) -> URL:
        steps = "/".join(quote(step, safe="") for step in path)
        return URL(f"{str(URL(self.homeserver)).rstrip('/')}/_matrix/{steps}", encoded=True)

    async def call(self, method: str, *path: str, body: Json | None = None, version: str = "v3", **query: Any) -> Json:
        given = {key: value for key, value in query.items() if value is not None}
        url = self.url("client", version, *path).with_query(given)
        return await self.request(method, url, None if body is None else encode(body), "application/json")

    async def request(self, method: str, url: URL, data: bytes | Payload | None, type: str) -> Json:
        async with self.http.request(
            method,
            url,
            data=data,
            headers={"Content-Type": type} | ({"Authorization": f"Bearer {self.token}"} if self.token else {}),
            allow_redirects=False,
            timeout=TIMEOUTS,
        ) as response:
            answer = await read_object(response, LARGEST_ANSWER_BYTES)
            if response.status == 200 and answer is not None:
                return answer
            raise _refusal(response.status, str(dig(answer, "errcode") or ""), _wait(response, answer))

    async def whoami(self) -> str:
        return string_in(await self.call("GET", "account", "whoami"), "user_id")

    async def backwards(self, *path: str, start: str | None = None, **query: Any) -> AsyncIterator[Any]:
        """Page through /messages or /relations, the newest event first."""
        while True:
            query["from"] = start
            page = await self.call("GET", *path, dir="b", limit=PAGE_SIZE, **query)
            for event in page.get("chunk", []):
                yield event
            # An empty page is not the end: a filter or the room's history rules can hide all that was on it.
            previous, start = start, page.get("end") or page.get("next_batch")
            if start in (None, previous):
                return


def _wait(response: ClientResponse, answer: Any) -> float | None:
    milliseconds = dig(answer, "retry_after_ms")  # older servers give only this
    if (seconds := retry_after(response)) is None and type(milliseconds) is int:
        return min(max(milliseconds / 1000, 0), LONGEST_RETRY_AFTER_SECONDS)
    return seconds
