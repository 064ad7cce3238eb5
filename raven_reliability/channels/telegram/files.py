"""Fetch a file by its id, and send one. A download's address holds the token, so it never leaves this file."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import MultipartWriter
from yarl import URL

from outbox.base.files import Unavailable, safe_type
from outbox.transport import Outgoing
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Download
from raven_reliability.channels.telegram.api import Bot
from raven_reliability.channels.transfers import EMPTY, TOO_LARGE, FileBody, as_download, get_file

REFERENCE = "telegram-file:"
MOST_BYTES = 50 * 1024 * 1024  # at Telegram itself. A Bot API server of one's own takes more


@asynccontextmanager
async def download(bot: Bot, reference: str) -> AsyncIterator[Download]:
    """Each try asks for a new address, since one lasts only an hour."""
    try:
        file = await bot.call("getFile", file_id=reference.removeprefix(REFERENCE))
    except Refusal as refusal:
        if refusal.code == "file_unavailable":
            raise Unavailable(refusal.code, for_now=True) from None
        raise
    if not (isinstance(file, dict) and isinstance(path := file.get("file_path"), str)):
        raise Unavailable("not_found")
    if path.startswith("/"):  # a server that runs with --local names a file on its own disk
        raise Unavailable("local_path")
    server, _, account = bot.url.rpartition("/")
    async with get_file(bot.http, URL(server) / "file" / account / path) as response:
        yield as_download(response, file.get("file_size"), safe_type(response.content_type, path))


async def send_document(bot: Bot, message: Outgoing, **arguments: Any) -> Any:
    """An image goes as a document too, since Telegram compresses a photo anew."""
    if not ((file := message.file) and file["size"]):
        raise Refusal(EMPTY)
    if file["size"] > MOST_BYTES and URL(bot.url).host == "api.telegram.org":
        raise Refusal(TOO_LARGE)  # it may hang up on such a body, which would be an unknown outcome
    arguments |= {"caption": message.preface.strip() or None, "disable_content_type_detection": True}
    form = MultipartWriter("form-data")
    for key, value in arguments.items():
        if value is not None:
            field = form.append(value if isinstance(value, str) else json.dumps(value))
            field.set_content_disposition("form-data", name=key)
    document = form.append_payload(FileBody(message))
    document.set_content_disposition("form-data", quote_fields=False, name="document", filename=file["name"])
    return await bot.post("sendDocument", data=form)
