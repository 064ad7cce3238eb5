"""Take files out of an answer that holds them as base64, without holding any in memory.

A `Cutter` moves the end of each long run of base64's characters to a `Spool`, and leaves a short mark. What remains can
be parsed. Then a run that turns out to be a file is stored, and any other is put back.
"""

import hashlib
import os
import re
import string
import tempfile
from base64 import b64decode
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import IO

from django.conf import settings

from outbox.base.content import MAX_ATTACHMENTS, MAX_ID_LENGTH, MAX_REQUEST_BYTES, Attached
from outbox.base.errors import Refused
from outbox.base.files import Files
from outbox.base.http import Oversized

KEPT = 4096  # of each run. Nothing shorter is touched, and no JSON escape is cut
PIECE = 256 * 1024
LARGEST_FILES = 8  # the room in a spool
ALPHABET = f"{string.ascii_letters}{string.digits}+/_-"
_ONE = "[A-Za-z0-9+/_-]"
LONG_RUN = re.compile(f"(?<!{_ONE}){_ONE}{{{KEPT + 1},}}")
# It looks like base64, so that a `data:` URL still does. It depends only on what it stands for.
MARK = re.compile(r"(Spooled[0-9a-f]{32})")


class Spool(ExitStack):
    """Its file has no name on the disk, so no kill leaves it behind."""

    def __init__(self) -> None:
        super().__init__()
        self._spans: dict[str, list[range]] = {}
        self._size = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(buffering=0))

    def add(self, data: bytes, spans: list[range]) -> None:
        start, stop = self._size, self._size + len(data)
        if stop > LARGEST_FILES * max(settings.FILES.max_file_bytes, MAX_REQUEST_BYTES):
            raise Oversized
        try:
            written = os.pwrite(self._file.fileno(), data, start)
        except OSError:  # which a caller would take for a lost connection
            written = 0
        if written < len(data):
            raise Oversized
        self._size = stop
        spans.append(range(spans.pop().start if spans and spans[-1].stop == start else start, stop))

    def name(self, mark: str, spans: list[range]) -> None:
        """A file that comes again, as at each poll of a task, takes no more room."""
        if self._spans.setdefault(mark, spans) is not spans and spans[-1].stop == self._size:
            self._size = spans[-1].start

    def pieces(self, text: str) -> Iterator[str]:
        """The text as it was before it was cut."""
        for part in MARK.split(text):
            if part not in self._spans:
                yield part
            for span in self._spans.get(part, ()):
                for start in span[::PIECE]:
                    yield os.pread(self._file.fileno(), min(PIECE, span.stop - start), start).decode()

    def length(self, text: str) -> int:
        marks = [mark for mark in MARK.findall(text) if mark in self._spans]
        return len(text) + sum(sum(map(len, self._spans[mark])) - len(mark) for mark in marks)

    def restored(self, text: str, most: int) -> str:
        if self.length(text) > most:
            raise Oversized
        return "".join(self.pieces(text))

    async def store(self, files: Files, name: str, type: str, text: str) -> Attached:
        """`text` is base64, of either alphabet. Returns its attachment, which is `missing` if need be."""
        try:
            return await files.write(
                name, type, self._decoded(text), self.length("".join(text.rstrip("=").split())) * 3 // 4
            )
        except (Refused, ValueError) as error:
            code = error.code if isinstance(error, Refused) else "unreadable"
            return {"name": name[-MAX_ID_LENGTH:] or type.partition("/")[0][:MAX_ID_LENGTH], "missing": code}

    async def _decoded(self, text: str) -> AsyncIterator[bytes]:
        left = ""
        for piece in self.pieces(text):
            data = left + "".join(piece.split()).rstrip("=")
            whole = len(data) - len(data) % 4
            yield b64decode(data[:whole], b"-_", validate=True)
            left = data[whole:]
        yield b64decode(left + "=" * (-len(left) % 4), b"-_", validate=True)


class Cutter:
    """For one text, which may arrive in pieces of any size. With no spool, what it cuts is dropped."""

    def __init__(self, spool: Spool | None) -> None:
        self._spool, self._length, self._digest = spool, 0, hashlib.sha256()
        self._spans: list[range] = []

    def feed(self, text: str) -> str:
        rest = text.lstrip(ALPHABET)
        first = self._extend(text[: len(text) - len(rest)])
        if not rest:
            return first
        middle = rest.rstrip(ALPHABET)
        ended = first + self.end() + LONG_RUN.sub(lambda run: self._extend(run[0]) + self.end(), middle)
        return ended + self._extend(rest[len(middle) :])

    def feed_bytes(self, data: bytes) -> bytes:
        return self.feed(data.decode("latin-1")).encode("latin-1")

    def end(self) -> str:
        """The mark for the run so far, if it needs one."""
        self._length = 0
        if not (self._spool and self._spans):
            return ""
        self._spool.name(mark := f"Spooled{self._digest.hexdigest()[:32]}", self._spans)
        self._spans, self._digest = [], hashlib.sha256()
        return mark

    def _extend(self, run: str) -> str:
        room = max(KEPT - self._length, 0)
        self._length += len(run)
        if self._spool and (cut := run[room:].encode()):
            self._spool.add(cut, self._spans)
            self._digest.update(cut)
        return run[:room]


def within_limit(attachments: list[Attached]) -> list[Attached]:
    """The last place goes to a word about those that do not fit."""
    if len(attachments) <= MAX_ATTACHMENTS:
        return attachments
    return [*attachments[: MAX_ATTACHMENTS - 1], {"name": "further files", "missing": "too_many"}]
