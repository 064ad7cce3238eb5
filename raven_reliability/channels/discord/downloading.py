"""Fetch a file that someone attached. Its address is signed and expires, so we keep its ids and ask for a fresh one."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from yarl import URL

from outbox.base.files import Unavailable
from raven_reliability.channels.chat import Download
from raven_reliability.channels.discord.api import Api, Json
from raven_reliability.channels.discord.places import ID, snowflake
from raven_reliability.channels.reading import UNREADABLE
from raven_reliability.channels.transfers import as_download, get_file

FILE = re.compile(rf"discord-file:({ID})/({ID})/({ID})")
FILE_HOSTS = ("cdn.discordapp.com", "media.discordapp.net")


def reference(channel: str, message: str, file: str) -> str:
    return "discord-file:" + "/".join(map(snowflake, (channel, message, file)))


@asynccontextmanager
async def download(api: Api, url: str) -> AsyncIterator[Download]:
    """The file host gets no token."""
    channel, message, id = url.removeprefix("discord-file:").split("/")
    post = await api.one("GET /channels/{}/messages/{}", channel, message)
    try:
        (file,) = (file for file in _files_in(post) if file["id"] == id)
        address = URL(file["url"], encoded=True)
    except UNREADABLE:
        raise Unavailable("not_found") from None
    async with get_file(api.http, address, check=partial(_check_host, URL(api.url))) as response:
        yield as_download(response, file.get("size"))


def _files_in(post: Json) -> list[Json]:
    holders = [post, *(snapshot["message"] for snapshot in post.get("message_snapshots") or [])]
    return [file for holder in holders for file in holder.get("attachments") or []]


def _check_host(api: URL, address: URL) -> None:
    is_a_file_host = address.scheme == "https" and address.host in FILE_HOSTS
    if not (is_a_file_host or (address.scheme, address.host) == (api.scheme, api.host)):
        raise Unavailable("not_on_discord")
