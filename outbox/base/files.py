"""What channels and agents know of stored files: how to stream one in or out, and what may name it."""

import mimetypes
import re
from collections.abc import AsyncIterable, AsyncIterator
from typing import Protocol

from django.conf import settings

from outbox.base.content import Attached

UPLOAD_PATIENCE = 4  # a platform may scan or convert even a small file, and one that is cut off is sent again
SLOWEST_BYTES_A_SECOND = 50_000
MAX_NAME_BYTES = 200  # most file systems take 255, and a copy may need a number
UNKNOWN_TYPE = "application/octet-stream"
TYPE = re.compile(r"[a-z0-9][\w!#$&^.+-]{0,100}/[a-z0-9][\w!#$&^.+-]{0,100}", re.ASCII)
UNSAID = (UNKNOWN_TYPE, "application/x-www-form-urlencoded")  # the second is what curl says of any body
# Control characters, and those that would make "exe.png" of "gnp.exe".
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Files(Protocol):
    """No file is ever whole in memory."""

    def read(self, file_id: str) -> AsyncIterator[bytes]:
        """Raises `NotFound` if it is gone."""

    async def write(self, name: str, type: str, pieces: AsyncIterable[bytes], size: int | None = None) -> Attached:
        """Returns the attachment that names it. Raises `FileTooLarge` or `StoreFull`, at once if `size` tells."""


class Unavailable(Exception):
    """A platform did not give us a file. With `for_now`, another try may."""

    def __init__(self, code: str, *, for_now: bool = False, retry_after: float | None = None) -> None:
        super().__init__(code)
        self.code, self.for_now, self.retry_after = code, for_now, retry_after


def safe_name(name: str, type: str = "") -> str:
    """One part of a path, which is neither hidden nor an option."""
    name = UNPRINTABLE.sub("", re.split(r"[/\\]", name)[-1]).lstrip(".- ").rstrip()
    if len(name.encode()) > MAX_NAME_BYTES:
        ending = name[-10:].rpartition(".")[1:] if "." in name[-10:] else ()
        name = name.encode()[: MAX_NAME_BYTES - 40].decode(errors="ignore") + "".join(ending)
    return name or f"file{mimetypes.guess_extension(type) or ''}"


def safe_type(type: str, name: str) -> str:
    type = type.partition(";")[0].strip().lower()
    if TYPE.fullmatch(type) and type not in UNSAID:
        return type
    guessed, packed = mimetypes.guess_type(f"file.{safe_name(name).rpartition('.')[2]}")
    return guessed if guessed and not packed else UNKNOWN_TYPE


def time_limit(file: Attached | None) -> float:
    """For one call to a platform, which may carry this file."""
    seconds = float(settings.SEND_TIMEOUT_SECONDS)
    return UPLOAD_PATIENCE * seconds + file["size"] / SLOWEST_BYTES_A_SECOND if file else seconds
