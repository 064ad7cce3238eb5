"""Fetch a file that someone shared."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from yarl import URL

from outbox.base.files import Unavailable
from raven_reliability.channels.chat import Download
from raven_reliability.channels.slack.api import Answer, Api
from raven_reliability.channels.transfers import as_download, get_file

# A file's `url_private`, or the reference to one that came with nothing but its id.
FILE = re.compile(r"(?:slack-file:|https?://[^/]+/files-pri/\w+-)(?P<id>F\w+)(?:/.*)?", re.ASCII)


def is_slacks(url: str, api_url: str) -> bool:
    """Slack keeps files at files.slack.com, and GovSlack at files.slack-gov.com."""
    api = URL(api_url)
    hosts = (api.host_port_subcomponent, f"files.{str(api.host_port_subcomponent).removeprefix('www.')}")
    return bool(FILE.fullmatch(url)) and url.startswith(("slack-file:", *(f"{api.scheme}://{one}/" for one in hosts)))


@asynccontextmanager
async def download(api: Api, url: str) -> AsyncIterator[Download]:
    """`files.info` fills in a file from another workspace. And it names a missing scope, which the file host hides."""
    answer = await api.call("files.info", file=FILE.sub(r"\g<id>", url))
    if answer.error or not isinstance(file := answer.body.get("file"), dict):
        raise (answer if answer.error else Answer("unreadable_answer")).refusal()
    address, size = str(file.get("url_private")), file.get("size")
    if file.get("is_external") or not is_slacks(address, api.url):
        raise Unavailable("not_on_slack")
    async with get_file(api.http, URL(address), api.token.reveal()) as response:
        found = as_download(response, size, str(file.get("mimetype") or ""), str(file.get("name") or ""))
        is_a_page = response.content_type == "text/html" and "Content-Disposition" not in response.headers
        yield replace(found, pieces=_unless_login_page(response.content.iter_any(), size)) if is_a_page else found


async def _unless_login_page(pieces: AsyncIterator[bytes], size: object) -> AsyncIterator[bytes]:
    """That comes with status 200. Only its size tells it from a shared HTML file."""
    count = 0
    async for piece in pieces:
        count += len(piece)
        yield piece
    if count != size:
        raise Unavailable("login_page")
