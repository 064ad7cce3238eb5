"""Files on this machine: one that is offered, and one that is saved."""

import asyncio
import io
import os
import stat
import threading
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from raven_reliability.client.messages import Attachment

PIECE_BYTES = 256 * 1024
MAX_NAME_LENGTH = 512  # the service's limit on a label


@dataclass(frozen=True, repr=False)
class File:
    """A file to upload: its path, its bytes, or an open file, which is sent whole and then closed."""

    source: str | os.PathLike[str] | bytes | BinaryIO
    name: str = ""  # by default, the last part of its path
    type: str = ""  # by default, guessed from its name


Offered = Attachment | File


def name_of(file: File) -> str:
    path = file.source if isinstance(file.source, str | os.PathLike) else getattr(file.source, "name", "")
    name = str(file.name or (os.path.basename(path) if isinstance(path, str | os.PathLike) else ""))
    return name[-MAX_NAME_LENGTH:].encode(errors="replace").decode()


def open_source(file: File) -> BinaryIO:
    if isinstance(file.source, bytes | bytearray):
        return io.BytesIO(file.source)
    return open_regular(file.source) if isinstance(file.source, str | os.PathLike) else file.source


def open_regular(path: str | os.PathLike[str], flags: int = 0, dir_fd: int | None = None) -> BinaryIO:
    """Opening a FIFO would wait for ever, and a device may have no end."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | flags, dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "Not a regular file")
    return open(descriptor, "rb")


class Body:
    """An open file as a request's body, which every try reads from its start."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._lock = stream, threading.Lock()  # a read of an abandoned try may still be under way
        self.size = stream.seek(0, os.SEEK_END)
        self.error: Exception | None = None  # aiohttp reports it as a lost connection

    async def pieces(self) -> AsyncIterator[bytes]:
        try:
            for start in range(0, self.size, PIECE_BYTES):
                yield await asyncio.to_thread(self._read, start, min(PIECE_BYTES, self.size - start))
        except Exception as error:
            self.error = error
            raise

    def _read(self, start: int, length: int) -> bytes:
        with self._lock:
            self._stream.seek(start)
            piece = self._stream.read(length)
        if not isinstance(piece, bytes) or len(piece) < length:
            raise OSError(0, "The file has shrunk, or is not open as bytes")
        return piece


async def write_all(pieces: AsyncGenerator[bytes, None], stream: BinaryIO) -> None:
    async with aclosing(pieces):
        async for piece in pieces:
            await asyncio.to_thread(stream.write, piece)


async def save(pieces: AsyncGenerator[bytes, None], folder: Path, name: str) -> Path:
    """It gets its name only once it is whole."""
    unfinished = folder / f".{uuid.uuid4().hex}.part"
    try:
        with unfinished.open("xb") as stream:
            await write_all(pieces, stream)
        return unfinished.replace(_reserve(folder, Path(os.path.basename(name).lstrip(".") or "file")))
    finally:
        unfinished.unlink(missing_ok=True)


def _reserve(folder: Path, name: Path) -> Path:
    path, numbers = folder / name, count(2)
    while True:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
        path = folder / f"{name.stem}-{next(numbers)}{name.suffix}"
