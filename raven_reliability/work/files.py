"""Put a run's files in one folder, and offer what its command leaves in another."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from raven_reliability.client import Attachment, File, Job, Refused
from raven_reliability.client.files import Offered, open_regular
from raven_reliability.client.transfers import MAX_ATTACHMENTS
from raven_reliability.work.folders import AS_A_FOLDER

MAX_DEPTH = 32


class RunFiles:
    def __init__(self, folder: Path) -> None:
        self._in, self._out = folder / "in", folder / "out"
        self._in.mkdir()
        self._out.mkdir()
        self._identity = folder.stat()
        self.environment = {"RAVEN_RELIABILITY_FILES_IN": str(self._in), "RAVEN_RELIABILITY_FILES_OUT": str(self._out)}

    async def bring(self, job: Job) -> list[str]:
        """Returns a line for each file, which tells the command where it is."""
        lines = []
        for file in job.files:
            try:
                lines.append(f"[Saved as {await job.save(file, self._in)}]")
            except (Refused, OSError):
                lines.append(f"[Could not be saved: {file['name']}]")
        return lines

    def left(self) -> list[Offered]:
        """The files are open, so they outlive their folder."""
        with ExitStack() as stack:
            try:
                stack.callback(os.close, root := os.open(self._out.parent, AS_A_FOLDER))
            except OSError:
                return []
            if not os.path.samestat(os.fstat(root), self._identity):
                return []
            found = _offers(self._out.name, root, MAX_DEPTH)
            offers = list(islice(found, MAX_ATTACHMENTS - 1))
            last = next(found, None)
            if more := sum(1 for _ in map(_close, found)):
                _close(last)
                last = Attachment(name=f"{more + 1} more files", missing="too_many")
            return [*offers, last] if last else offers


def _offers(name: str, parent: int, depth: int) -> Iterator[Offered]:
    """Each name is opened from its parent's descriptor and never followed, so swapping in a link gains nothing."""
    try:
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISDIR(status.st_mode) and depth:
            folder = os.open(name, AS_A_FOLDER, dir_fd=parent)
            try:
                for inner in sorted(os.listdir(folder)):
                    yield from _offers(inner, folder, depth - 1)
            finally:
                os.close(folder)
        else:
            yield offer_plain_file(name, parent)
    except FileNotFoundError:
        pass
    except OSError:
        yield Attachment(name=name, missing="unreadable")


def offer_plain_file(name: str, parent: int) -> Offered:
    status = os.lstat(name, dir_fd=parent)
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:  # a hard link may lead out as well
        return File(open_regular(name, os.O_NOFOLLOW, parent), name)
    return Attachment(name=name, missing="not_a_plain_file")


def _close(offer: Offered | None) -> None:
    if isinstance(offer, File) and isinstance(offer.source, io.IOBase):
        offer.source.close()
