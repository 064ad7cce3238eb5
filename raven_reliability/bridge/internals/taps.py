"""Show a `Watch` the requests of its send, in each of the three HTTP libraries that Raven's adapters use.

Any other request passes untouched. An upload loses the library's time limit, since the send's own fits the file.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from raven_reliability.bridge.internals.hooks import hook
from raven_reliability.bridge.internals.platforms import Role
from raven_reliability.bridge.internals.watch import Watch, current

ASIDE_SECONDS = 2  # a typing indicator must not use up the time of a message that has arrived
CONNECT_SECONDS = 30


class Answer(NamedTuple):
    response: Any
    status: int
    content: bytes


@cache
def tap(library: str) -> None:
    {"httpx": _tap_httpx, "aiohttp": _tap_aiohttp, "requests": _tap_requests}[library]()


def _watched(url: object, content_type: str = "") -> tuple[Watch, Role] | None:
    watch = current.get()
    role = watch and watch.role_of(f"{urlsplit(str(url)).path} {content_type}")
    return (watch, role) if watch and role else None


async def _exchange(watch: Watch, role: Role, body: object, request: Callable[[], Awaitable[Answer]]) -> Any:
    if role == "aside":
        return await _aside(request)
    watch.before(role, body)
    try:
        response, status, content = await request()
    except Exception as error:
        watch.unanswered(role, error)
        raise
    watch.answered(role, status, content, response.headers.get("Retry-After"))
    return response


async def _aside(request: Callable[[], Awaitable[Answer]]) -> Any:
    """Adapters shrug off a RuntimeError here. After a timeout, a reset or a 429, matrix-nio would try for ever."""
    try:
        answer = await asyncio.wait_for(request(), ASIDE_SECONDS)
    except Exception as error:
        raise RuntimeError(type(error).__name__) from None
    if answer.status == 429:
        raise RuntimeError("http_429")
    return answer.response


def _tap_httpx() -> None:
    send = hook("httpx.Client").send

    async def watched_send(client: Any, request: Any, **options: Any) -> Any:
        async def exchange() -> Answer:
            response = await send(client, request, **options)
            return Answer(response, response.status_code, await response.aread())

        content_type = request.headers.get("Content-Type", "")
        if not (watched := _watched(request.url, content_type)):
            return await send(client, request, **options)
        if watched[0].of_file:
            request.extensions["timeout"] = {"connect": CONNECT_SECONDS}
        return await _exchange(*watched, request.content if "json" in content_type else "", exchange)

    hook("httpx.Client").send = watched_send


def _tap_aiohttp() -> None:
    request = hook("aiohttp.request")

    async def watched_request(session: Any, method: str, url: Any, **options: Any) -> Any:
        async def exchange() -> Answer:
            response = await request(session, method, url, **options)
            return Answer(response, response.status, await response.read())

        if not (watched := _watched(url)):
            return await request(session, method, url, **options)
        if watched[0].of_file:
            options["timeout"] = hook("aiohttp.Timeout")(sock_connect=CONNECT_SECONDS)
        return await _exchange(*watched, options.get("data"), exchange)

    hook("aiohttp.Session")._request = watched_request


def _tap_requests() -> None:
    request = hook("requests.Session").request

    def watched_request(session: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        if not (watched := _watched(url)):
            return request(session, method, url, *arguments, **options)
        watch, role = watched
        try:
            response = request(session, method, url, *arguments, **options)
        except Exception as error:
            watch.unanswered(role, error)
            raise
        watch.answered(role, response.status_code, response.content, response.headers.get("Retry-After"))
        return response

    hook("requests.Session").request = watched_request
