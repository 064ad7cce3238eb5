"""Files travel encrypted, through a file host that never gets the bot's token. A message only points at one."""

import hashlib
import re
import secrets
import time
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote, urlencode

from aiohttp import ClientSession
from yarl import URL

from outbox.base.files import Unavailable
from outbox.transport import Outcome, Outgoing, Step
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.chat import Download
from raven_reliability.channels.transfers import (
    PATIENCE_SECONDS,
    FileBody,
    as_download,
    get_file,
    seconds_tried,
    upload_unseen,
)
from raven_reliability.channels.weixin import cipher
from raven_reliability.channels.weixin.api import Bot, Json, http_refusal, is_tencents, not_now

REFERENCE = "weixin-file:"
UPLOAD_LASTS_SECONDS = 6 * 3600  # Tencent does not say, and a message may be held for days


@dataclass(frozen=True)
class Kind:
    type: int  # of an item in a message
    key: str
    media_type: int  # of an upload


IMAGE, VOICE = Kind(2, "image_item", 1), Kind(3, "voice_item", 4)
FILE, VIDEO = Kind(4, "file_item", 3), Kind(5, "video_item", 2)
KINDS = {kind.type: kind for kind in (IMAGE, VOICE, FILE, VIDEO)}
SHOWN_INLINE = {"image/jpeg": IMAGE, "image/png": IMAGE, "image/gif": IMAGE, "video/mp4": VIDEO}

# A picture comes with neither a name nor a type.
PICTURES = {
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "png": re.compile(rb"\x89PNG"),
    "gif": re.compile(rb"GIF8"),
    "webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


def reference(bot: Bot, kind: Kind, content: Json) -> str:
    """All that a later download needs: the key, the size if it is known, and the address."""
    media = content["media"]
    key = bytes.fromhex(content["aeskey"]) if content.get("aeskey") else cipher.read_key(media.get("aes_key") or "")
    if len(key) != cipher.KEY_BYTES and (key or kind is not IMAGE):  # only a picture may come unencrypted
        raise ValueError("no key")
    url = media.get("full_url", "").strip()
    if not (url and _is_file_host(bot, URL(url))) and (parameter := media.get("encrypt_query_param")):
        url = _on_file_host(bot, "download", encrypted_query_param=parameter)
    if not url:
        raise ValueError("no address")
    size = int(written) if (written := str(content.get("len"))).isdecimal() else 0
    return f"{REFERENCE}{key.hex()}:{size}:{url}"


@asynccontextmanager
async def download(bot: Bot, reference: str) -> AsyncIterator[Download]:
    key, size, address = reference.removeprefix(REFERENCE).split(":", 2)
    async with get_file(bot.http, URL(address, encoded=True), check=partial(_check_host, bot)) as response:
        sent = as_download(response, int(size))
        pieces = aiter(cipher.decrypt(sent.pieces, bytes.fromhex(key)) if key else sent.pieces)
        head = b""
        while len(head) < cipher.BLOCK and (piece := await anext(pieces, None)) is not None:
            head += piece
        picture = next((name for name, start in PICTURES.items() if start.match(head)), "")
        at_least = sent.size and max(sent.size - cipher.BLOCK, 0)
        yield Download(_after(head, pieces), at_least, picture and f"image/{picture}", picture and f"image.{picture}")


async def _after(head: bytes, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    yield head
    async for piece in pieces:
        yield piece


def _check_host(bot: Bot, url: URL) -> None:
    if not _is_file_host(bot, url):
        raise Unavailable("foreign_host")


def _is_file_host(bot: Bot, url: URL) -> bool:
    ours = url.scheme in ("http", "https") and url.host in (URL(bot.login.url).host, bot.cdn.host)
    return ours or is_tencents(url)


def _on_file_host(bot: Bot, action: str, **query: str) -> str:
    return f"{bot.cdn / action}?{urlencode(query, quote_via=quote)}"


def awaits_upload(message: Outgoing) -> bool:
    """A file's first step shows nothing, so it can be repeated freely. A step forgets any try that may have shown."""
    if not message.file or not message.step:
        return bool(message.file)
    return _is_stale(message.step) and not message.maybe_sent


def _is_stale(uploaded: Json) -> bool:
    return bool(time.time() - uploaded["at"] > UPLOAD_LASTS_SECONDS)


async def upload_ahead(bot: Bot, message: Outgoing) -> Outcome:
    assert message.file
    if message.step:  # a step of its own, so that the hours for which it was held use up none of the upload's patience
        return Step(done={})
    return await _upload(bot, message, SHOWN_INLINE.get(message.file["type"], FILE))


async def item_for(bot: Bot, message: Outgoing) -> Json:
    """There are no captions, and a line of its own would use up a reply. So a mark goes into the file's name."""
    assert message.file
    uploaded, size = message.step, message.file["size"]
    if message.maybe_sent and (uploaded["type"] != FILE.type or _is_stale(uploaded)):
        if not isinstance(outcome := await _upload(bot, message, FILE), Step):
            raise Refusal(outcome)
        uploaded = outcome.done
    kind = KINDS[uploaded["type"]]
    details = {
        IMAGE: {"mid_size": cipher.encrypted_size(size)},
        VIDEO: {"video_size": cipher.encrypted_size(size)},
        FILE: {"file_name": message.preface + message.file["name"], "len": str(size)},
    }
    return {"type": kind.type, kind.key: {"media": uploaded["media"], **details[kind]}}


async def _upload(bot: Bot, message: Outgoing, kind: Kind) -> Outcome:
    """The file is read twice, since iLink wants its checksum first."""
    assert message.file
    key, name = secrets.token_bytes(cipher.KEY_BYTES), secrets.token_hex(16)
    checksum = hashlib.md5(usedforsecurity=False)
    async for piece in message.read_file():
        checksum.update(piece)
    size = cipher.encrypted_size(message.file["size"])
    try:
        slot = await bot.call(
            "getuploadurl",
            filekey=name,
            media_type=kind.media_type,
            to_user_id=message.conversation,
            rawsize=message.file["size"],
            rawfilemd5=checksum.hexdigest(),
            filesize=size,
            no_need_thumb=True,
            aeskey=key.hex(),
        )
    except Refusal as refusal:
        return _without_a_slot(message, refusal)
    match slot:
        case {"upload_full_url": str(url)} if url.strip():
            pass
        case {"upload_param": str(parameter)} if parameter:
            url = _on_file_host(bot, "upload", encrypted_query_param=parameter, filekey=name)
        case _:
            return Outcome(outcome="rejected", code="no_upload_url")
    body = FileBody(message, cipher.encrypt(message.read_file(), key), size)
    return await upload_unseen(message, _put(bot.http, URL(url.strip(), encoded=True), body, kind, key))


def _without_a_slot(message: Outgoing, refusal: Refusal) -> Outcome:
    """Here "not now" may be about this file, for which the rest of the conversation must not wait for ever."""
    if refusal.outcome == not_now(refusal.code) and seconds_tried(message) > PATIENCE_SECONDS:
        return Outcome(outcome="rejected", code=refusal.code)
    if refusal.outcome.outcome == "unknown":
        return Outcome(outcome="retry", code=refusal.code, retry_after=refusal.retry_after)
    return refusal.outcome


async def _put(http: ClientSession, url: URL, body: FileBody, kind: Kind, key: bytes) -> Outcome:
    async with http.post(url, data=body, allow_redirects=False) as response:
        if response.status != 200:
            raise http_refusal(response)
        if not (parameter := response.headers.get("x-encrypted-param")):
            raise Refusal(Outcome(outcome="retry", code="unreadable_answer"))
    media = {"encrypt_query_param": parameter, "aes_key": cipher.write_key(key), "encrypt_type": 1}
    return Step(done={"type": kind.type, "media": media, "at": time.time()})
