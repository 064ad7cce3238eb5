"""Files, in the homeserver's media repository and as the content of an event."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from outbox.base.content import Attached
from outbox.base.files import Unavailable
from outbox.transport import Outcome, Outgoing, Step
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Download
from raven_reliability.channels.matrix import rendering
from raven_reliability.channels.matrix.api import Api, Json, string_in
from raven_reliability.channels.transfers import TOO_LARGE, FileBody, as_download, get_file

FILES = ("m.image", "m.file", "m.audio", "m.video")
ENCRYPTED = "#encrypted"  # ends the reference to a file whose bytes are of no use without its key
MXC = re.compile(rf"mxc://(?P<server>[\w\[][\w.:\[\]-]*)/(?P<id>[\w-]+)(?:{ENCRYPTED})?", re.ASCII)
# Clients show these in place. Any other image would be a broken picture.
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/apng", "image/avif")


@asynccontextmanager
async def download(api: Api, url: str) -> AsyncIterator[Download]:
    """Always from our own homeserver, which fetches what another server holds."""
    if url.endswith(ENCRYPTED) or not (found := MXC.fullmatch(url)):
        raise Unavailable("encrypted")
    address = api.url("client", "v1", "media", "download", found["server"], found["id"])
    async with get_file(api.http, address, api.token) as response:
        yield as_download(response)


async def upload(api: Api, message: Outgoing, file: Attached) -> Outcome:
    """Ask for the limit first, since Synapse hangs up on a body that is over it."""
    with suppress(Refusal):
        most = (await api.call("GET", "media", "config", version="v1")).get("m.upload.size")
        if isinstance(most, int) and file["size"] > most:
            return TOO_LARGE
    address = api.url("media", "v3", "upload").with_query(filename=file["name"])
    answer = await api.request("POST", address, FileBody(message), file["type"])
    return Step(done=string_in(answer, "content_uri"))


def content(message: Outgoing, file: Attached) -> Json:
    """A body that differs from the name is shown as a caption."""
    family = file["type"].partition("/")[0]
    kind = "image" if file["type"] in IMAGES else family if family in ("audio", "video") else "file"
    info = {"mimetype": file["type"], "size": file["size"]}
    described = {"msgtype": f"m.{kind}", "url": message.step, "filename": file["name"], "info": info}
    return rendering.plain(message.preface, file["name"]) | described
