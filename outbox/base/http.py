"""Outgoing HTTP: one session that never retries by itself, and what its errors prove."""

import json
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.request import getproxies

import aiohttp
from aiohttp.connector import Connection
from django.utils import timezone

from outbox.base.content import MAX_REQUEST_BYTES
from outbox.base.proxies import proxy_for

# No connection was made (refused, DNS, TLS handshake, a proxy's tunnel), so no byte of the request left.
NEVER_LEFT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
READ_BUFFER_BYTES = 64 * 1024  # aiohttp holds twice this of each stream that waits for the database
LONGEST_RETRY_AFTER_SECONDS = 86400.0


class Oversized(ValueError):
    pass


class Connector(aiohttp.TCPConnector):
    """Connects directly, or through the proxy that the environment names."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._proxies = getproxies()

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        try:
            req.update_proxy(proxy_for(req.url, self._proxies), None, None)
        except ValueError:
            raise aiohttp.ClientProxyConnectionError(req.connection_key, OSError()) from None
        try:
            return await super().connect(req, traces, timeout)
        except aiohttp.ClientError as error:
            if not req.proxy or isinstance(error, NEVER_LEFT):
                raise
            # It refused CONNECT or hung up on it. aiohttp reports that as if the request itself had been answered so.
            raise aiohttp.ClientProxyConnectionError(req.connection_key, OSError()) from None


def open_session(connect_seconds: float = 5) -> aiohttp.ClientSession:
    # A server that closes an idle connection as we reuse it makes an unknown outcome. Common servers wait 2 s or more.
    connector = Connector(limit=0, keepalive_timeout=1)
    session = aiohttp.ClientSession(
        connector=connector,
        read_bufsize=READ_BUFFER_BYTES,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=connect_seconds),
    )
    session._retry_connection = False  # aiohttp would repeat a PUT or GET on a dropped connection
    return session


async def read_json(response: aiohttp.ClientResponse, limit: int = 2 * MAX_REQUEST_BYTES) -> Any:
    """Read a body of bounded size. Raises ValueError if it is too large or is not JSON."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise Oversized
    try:
        return json.loads(body)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def retry_after(response: aiohttp.ClientResponse) -> float | None:
    """Retry-After is whole seconds or a date."""
    header = response.headers.get("Retry-After", "")
    try:
        if header[:1].isdigit():
            seconds = float(header)
        else:
            seconds = (parsedate_to_datetime(header) - timezone.now()).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return None
    return min(max(seconds, 0), LONGEST_RETRY_AFTER_SECONDS)
