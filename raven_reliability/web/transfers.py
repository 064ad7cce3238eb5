"""A file's bytes on their way through a connection. Only a piece is held at a time, and each piece has a time limit."""

from collections.abc import AsyncIterable, AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from outbox.base.errors import Refused
from outbox.db.outages import OUTAGE
from raven_reliability.web.connections import Connection, Step

UPLOAD = ("POST", "/api/v1/files")


class CutShort(Refused):
    status = 400
    code = "malformed"


async def receive(request: web.BaseRequest, connection: Connection) -> AsyncIterator[bytes]:
    """Nothing is asked for until the view has checked the token and the size."""
    try:
        await connection.ask_for_body(request)
        while piece := await request.content.readany():
            if connection.step is Step.DISCARDING:
                raise OSError
            connection.begin(Step.BODY)
            connection.set_buffered(connection.header_bytes + len(piece))
            yield piece
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise CutShort("request: was cut short, or is not valid HTTP") from None


async def send(response: web.StreamResponse, pieces: AsyncIterable[bytes], connection: Connection) -> None:
    """The status has been sent, so only a connection that breaks off can tell of trouble."""
    try:
        async for piece in pieces:
            connection.begin(Step.ANSWER)
            connection.set_buffered(len(piece))
            await response.write(piece)
    except (Refused, *OUTAGE):
        connection.abort()
