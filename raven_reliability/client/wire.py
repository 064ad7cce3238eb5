"""Requests to the API. Each is repeated until the service answers, which its keys make harmless."""

import asyncio
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from itertools import count
from typing import Any, Self
from urllib.request import getproxies

import aiohttp
from yarl import URL

from outbox.base.backoff import Backoff
from outbox.base.proxies import proxy_for
from raven_reliability.client.batches import Answer, Batches, can_carry

log = logging.getLogger("raven_reliability.client")

# After an outage a holder has one lease period to renew, and that may be set as low as a second or two.
BETWEEN_TRIES = Backoff(0.05, 0.5, jitter=0.5)
ANSWER_SECONDS = 15
MAX_REQUEST_BYTES = 4 * 1024 * 1024
STORE_FULL = 507


class Refused(Exception):
    """The service said no, and repeating would not help."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(f"{status} {detail}")
        self.status, self.code, self.detail = status, code, detail


class Wire:
    def __init__(self, url: str, token: str) -> None:
        self.url, self._token = url.rstrip("/"), token
        self._in_outage = False

    async def __aenter__(self) -> Self:
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._proxies, self._batches = getproxies(), Batches(self._post_batch)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._batches.close()
        await self._http.close()

    async def call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Any call under /api/v1. Raises `Refused` for a final answer that is not a success."""
        data, wait = _encode(body), (body or {}).get("wait", 0)
        if method != "POST" or wait or not can_carry(path, data or b""):
            return await self._call_alone(method, path, data, wait)
        match await self._batches.join(path, data or b"{}"):
            case {"status": 200 | 201, "body": answer}:
                return answer
            case {"status": status, "body": refusal} if _is_final(status):
                raise Refused(status, refusal["code"], refusal["detail"])
        with self._batches.under_way():
            return await self._call_alone(method, path, data, wait)

    async def _call_alone(self, method: str, path: str, data: bytes | None, wait: float) -> Any:
        tries = count()
        while True:
            await self._before_try(next(tries))
            with outages_ignored():
                async with self._request(method, path, **_sending(data, wait)) as answer:
                    if await self._is_final(answer):
                        return await json_of(answer)

    async def _post_batch(self, data: bytes) -> list[Answer]:
        with suppress(Refused), outages_ignored():  # each call then meets the same trouble by itself
            async with self._request("POST", "/batch", **_sending(data)) as answer:
                answers: list[Answer] = (await json_of(answer))["answers"]
                self._note_outage(False)
                return answers
        return []

    async def _before_try(self, failed: int) -> None:
        if failed:
            self._note_outage(True)
            await asyncio.sleep(BETWEEN_TRIES.after_tries(failed))

    def _request(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        # Not among the session's headers, which aiohttp would show to the proxy.
        options["headers"] = {"Authorization": f"Bearer {self._token}", **(headers or {})}
        options.setdefault("timeout", aiohttp.ClientTimeout(connect=5))
        url = f"{self.url}/api/v1{path}"
        return self._http.request(method, url, proxy=self._proxy(), allow_redirects=False, **options)

    async def _is_final(self, answer: aiohttp.ClientResponse) -> bool:
        if _is_final(answer.status):
            self._note_outage(False)
            return True
        if answer.status == 429 and (asked := answer.headers.get("Retry-After", "")).isdigit():
            await asyncio.sleep(int(asked))
        return False

    def _proxy(self) -> URL | None:
        try:
            return proxy_for(URL(self.url), self._proxies)
        except ValueError:
            raise Refused(0, "bad_url", "the service's URL, and any proxy's, must be an http(s):// one") from None

    def _note_outage(self, in_outage: bool) -> None:
        if in_outage != self._in_outage:
            log.warning("The service is not answering; waiting for it." if in_outage else "The service is back.")
        self._in_outage = in_outage


@contextmanager
def outages_ignored() -> Iterator[None]:
    try:
        yield
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise Refused(0, "bad_url", "the service's URL must start with http:// or https://") from None
    except (aiohttp.ClientError, OSError):
        pass


def _is_final(status: int) -> bool:
    return status == STORE_FULL or (status < 500 and status not in (408, 429))


def _sending(data: bytes | None, wait: float = 0) -> dict[str, Any]:
    return {
        "data": data and aiohttp.BytesPayload(data, content_type="application/json"),
        "timeout": aiohttp.ClientTimeout(total=ANSWER_SECONDS + wait, connect=5),
    }


def _encode(body: dict[str, Any] | None) -> bytes | None:
    if body is None:
        return None
    try:
        data = json.dumps(body).encode()
    except (TypeError, ValueError, RecursionError):
        raise Refused(400, "malformed", "body: cannot be written as JSON") from None
    # A server may hang up on a body that it will not read, and we would take that for an outage for ever.
    if len(data) > MAX_REQUEST_BYTES:
        raise Refused(413, "too_large", "request: must be at most 4 MiB")
    return data


async def json_of(answer: aiohttp.ClientResponse) -> Any:
    if answer.status < 300 and (body := await _json(answer)) is not None:
        return body
    raise await refusal_in(answer)


async def refusal_in(answer: aiohttp.ClientResponse) -> Refused:
    match await _json(answer):
        case {"code": code, "detail": detail}:
            return Refused(answer.status, code, detail)
    if answer.status == 413:
        return Refused(413, "too_large", "request: is too large for a proxy on the way")
    return Refused(answer.status, f"http_{answer.status}", "the answer is not from the API; check the URL")


async def _json(answer: aiohttp.ClientResponse) -> Any:
    # A proxy's refusal, or another program on that port, does not answer in JSON.
    return await answer.json() if answer.content_type == "application/json" else None
