"""Calls to a homeserver's client API, and what its errors mean."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from aiohttp import ClientResponse, ClientSession, ClientTimeout
from yarl import URL

from outbox.base.content import as_code
from outbox.base.http import LONGEST_RETRY_AFTER_SECONDS, read_json, retry_after
from outbox.transport import Outcome

Json = dict[str, Any]

PAGE_SIZE = 100
# So that a dead connection cannot leave the listener deaf unnoticed. An account's first /sync is slow.
PATIENCE = ClientTimeout(connect=5, sock_read=90)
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


class MatrixError(Exception):
    def __init__(self, status: int, errcode: str = "", wait: float | None = None) -> None:
        self.status, self.errcode, self.wait = status, errcode, wait
        self.code = as_code(errcode or f"http_{status}")
        super().__init__(self.code)

    @property
    def is_final(self) -> bool:
        """The homeserver judged this very request, and would judge it the same way again."""
        if self.status in (401, 408, 429) or self.errcode in ACCOUNT_FAULTS:
            return False
        return self.status == 413 or (400 <= self.status < 500 and bool(self.errcode))

    @property
    def outcome(self) -> Outcome:
        if self.is_final:
            return Outcome(outcome="rejected", code=self.code)
        if self.status in (408, 429):  # limits are per account
            return Outcome(outcome="retry", code=self.code, retry_after=self.wait, scope="channel")
        unsure = self.status >= 500 or self.status == 200
        return Outcome(outcome="unknown" if unsure else "blocked", code=self.code, retry_after=self.wait)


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

    async def call(self, method: str, *path: str, body: Json | None = None, version: str = "v3", **query: Any) -> Json:
        steps = "/".join(quote(step, safe="") for step in path)
        url = URL(f"{str(URL(self.homeserver)).rstrip('/')}/_matrix/client/{version}/{steps}", encoded=True)
        async with self.http.request(
            method,
            url.with_query({key: value for key, value in query.items() if value is not None}),
            data=None if body is None else encode(body),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"},
            allow_redirects=False,
            timeout=PATIENCE,
        ) as response:
            try:
                answer = await read_json(response, LARGEST_ANSWER_BYTES)
            except ValueError:
                answer = None
            if response.status == 200 and isinstance(answer, dict):
                return answer
            raise MatrixError(response.status, str(dig(answer, "errcode") or ""), _wait(response, answer))

    async def text(self, key: str, method: str, *path: str, body: Json | None = None) -> str:
        """Make a call whose answer must hold this one string."""
        value = (await self.call(method, *path, body=body)).get(key)
        if not isinstance(value, str):
            raise MatrixError(200)
        return value

    async def whoami(self) -> str:
        return await self.text("user_id", "GET", "account", "whoami")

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
