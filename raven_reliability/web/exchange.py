"""One request: read all of it, have Django answer, and write the answer. Only the middle step can use a thread.

A file is the exception: `transfers.py` streams it.
"""

from contextlib import suppress
from io import BytesIO
from typing import Any, cast
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse

from outbox.api.files import BODY
from outbox.api.longpoll import PEER
from outbox.base.content import MAX_REQUEST_BYTES
from raven_reliability.web import transfers
from raven_reliability.web.connections import SMALL_BYTES, Connection, Step
from raven_reliability.web.middleware import refusal
from raven_reliability.web.views import Views

PIECE_BYTES = 64 * 1024  # of an answer. asyncio keeps a copy of whatever it cannot write at once

TOO_LARGE = (413, "too_large", "request: must be at most 4 MiB")
NO_ROOM = (503, "unavailable", "Too many large requests are under way. It is safe to repeat this one.")
BROKEN = (400, "malformed", "request: was cut short, or is not valid HTTP")


async def exchange(request: web.BaseRequest, views: Views) -> web.StreamResponse:
    connection = cast(Connection, request.protocol)
    connection.header_bytes = len(request.raw_path) + sum(len(name) + len(value) for name, value in request.raw_headers)
    if (request.method, request.path) == transfers.UPLOAD:
        return await _upload(request, connection, views)
    if refused := await _read_body(request, connection):
        # Most clients write the whole body before they read. aiohttp reads on, or they would get a broken pipe.
        connection.discard_body()
        return await _write(request, connection, refusal(*refused), close=True)
    try:
        connection.begin(Step.VIEW)
        answer = await views.answer(read) if (read := _for_django(request, connection)) else refusal(*BROKEN)
        close = connection.buffered - connection.body_bytes > SMALL_BYTES  # an idle connection keeps its last headers
        connection.begin(Step.ANSWER)
        return await _write(request, connection, answer, close)
    finally:
        connection.begin(Step.HEADERS)
        connection.set_buffered(0)


async def _upload(request: web.BaseRequest, connection: Connection, views: Views) -> web.StreamResponse:
    """Its view reads the body. Any refusal may come before the end of that."""
    if read := _for_django(request, connection):
        read.META[BODY] = transfers.receive(request, connection)
    answer = await views.answer(read) if read else refusal(*BROKEN)
    connection.discard_body()
    return await _write(request, connection, answer, close=True)


async def _read_body(request: web.BaseRequest, connection: Connection) -> tuple[int, str, str] | None:
    """Read it into `connection.body`, or return the refusal."""
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        return TOO_LARGE
    try:
        await connection.ask_for_body(request)
        while (chunk := await request.content.readany()) and connection.step is not Step.DISCARDING:
            connection.body += chunk
            if len(connection.body) > MAX_REQUEST_BYTES:
                return TOO_LARGE
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        return BROKEN
    connection.body_bytes = len(connection.body)
    return NO_ROOM if connection.step is Step.DISCARDING else None


def _for_django(request: web.BaseRequest, connection: Connection) -> HttpRequest | None:
    scope = {
        "method": request.method,
        "path": unquote(request.rel_url.raw_path),
        "query_string": request.rel_url.raw_query_string,
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
        "client": connection.peername,
        "server": connection.sockname,
    }
    body, connection.body = BytesIO(connection.body), bytearray()
    try:
        result = ASGIRequest(scope, body)
    except ValueError:  # its Content-Type names an unknown encoding
        return None
    result.META[PEER] = connection
    return result


async def _write(
    request: web.BaseRequest, connection: Connection, answer: HttpResponse, close: bool
) -> web.StreamResponse:
    cookies = [("Set-Cookie", cookie.OutputString()) for cookie in answer.cookies.values()]
    headers = [*answer.items(), *cookies, ("Server", "raven-reliability")]
    body = b"" if answer.streaming else answer.content
    connection.set_buffered(connection.buffered + len(body))
    response: web.StreamResponse
    if answer.streaming or len(body) > PIECE_BYTES:
        response, in_pieces = web.StreamResponse(status=answer.status_code, headers=headers), len(body)
    else:  # it leaves in one packet with its headers
        response, in_pieces = web.Response(status=answer.status_code, headers=headers, body=body), 0
    response.headers.setdefault("Content-Length", str(len(body)))
    if close or connection.is_last_request:
        response.force_close()
    with suppress(ConnectionError):
        await response.prepare(request)
        if answer.streaming:
            await transfers.send(response, cast(Any, answer).streaming_content, connection)
        for start in range(0, 0 if request.method == "HEAD" else in_pieces, PIECE_BYTES):
            await response.write(body[start : start + PIECE_BYTES])
            await request.writer.drain()
        await response.write_eof()
    return response
