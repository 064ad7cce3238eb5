"""What moving a file is like on every platform: where a token may go, and what a failed transfer means."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from aiohttp import AsyncIterablePayload, ClientError, ClientHandlerType, ClientRequest, ClientResponse, ClientSession
from yarl import URL

from outbox.base.files import UNKNOWN_TYPE, Unavailable, time_limit
from outbox.base.http import retry_after
from outbox.transport import Outcome, Outgoing
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Download

EMPTY = Outcome(outcome="rejected", code="empty")
TOO_LARGE = Outcome(outcome="rejected", code="too_large")
PATIENCE_SECONDS = 600  # with an upload that keeps failing, since the rest of its conversation waits behind it


@asynccontextmanager
async def get_file(
    http: ClientSession, url: URL, token: str = "", *, check: Callable[[URL], None] = lambda _: None
) -> AsyncIterator[ClientResponse]:
    """`url` must be on the platform's own file host. aiohttp drops the token at a redirect to any other origin.

    `check` sees `url` and each redirect before it is opened, and may raise `Unavailable`.
    """

    async def checked(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        check(request.url)
        return await send(request)

    headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {token}"} if token else {})
    async with http.get(url, headers=headers, middlewares=[checked]) as response:
        if (status := response.status) != 200:
            code = "not_found" if status == 404 else f"http_{status}"
            raise Unavailable(code, for_now=_may_pass(status), retry_after=retry_after(response))
        yield response


def as_download(response: ClientResponse, size: object = None, type: str = "", name: str = "") -> Download:
    """aiohttp notices a body that falls short of its Content-Length. Without one, the platform's `size` tells."""
    length = None if "Content-Encoding" in response.headers else response.content_length
    least = size if length is None and isinstance(size, int) else 0

    async def pieces() -> AsyncIterator[bytes]:
        count = 0
        async for piece in response.content.iter_any():
            count += len(piece)
            yield piece
        if count < least:
            raise Unavailable("truncated", for_now=True)

    return Download(pieces(), length or least or None, type or response.content_type, name)


class FileBody(AsyncIterablePayload):
    """A message's file, streamed. It has a length, since platforms refuse a chunked upload."""

    def __init__(self, message: Outgoing, encoded: AsyncIterable[bytes] | None = None, size: int = 0) -> None:
        """Give `encoded` and its `size` where the platform takes other bytes than the file's own."""
        assert message.file
        super().__init__(encoded or message.read_file(), content_type=UNKNOWN_TYPE if encoded else message.file["type"])
        self._size = size if encoded else message.file["size"]


async def upload_unseen(message: Outgoing, upload: Awaitable[Outcome]) -> Outcome:
    """For bytes that show nowhere yet, sent just after the platform has answered another call.

    So a repeat is harmless, and whatever goes wrong is about files alone: it must hold up no other conversation.
    """
    try:
        return await upload
    except Refusal as refusal:
        if refusal.status == 413:
            return TOO_LARGE
        if not _may_pass(refusal.status or 500):
            return Outcome(outcome="rejected", code=refusal.code)
        code, wait = refusal.code, refusal.retry_after
    except (ClientError, OSError):
        code, wait = "unreachable", None
    if seconds_tried(message) > PATIENCE_SECONDS + time_limit(message.file):
        return Outcome(outcome="rejected", code=code)
    return Outcome(outcome="retry", code=code, retry_after=wait)


def seconds_tried(message: Outgoing) -> float:
    return (datetime.now(UTC) - message.first_tried_at).total_seconds()


def _may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500
