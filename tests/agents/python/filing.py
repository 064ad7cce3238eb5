"""Agents that read files and offer their own."""

import hashlib
import os
from pathlib import Path

from raven_reliability.client import File, LeaseLost
from tests.agents.python.unruly import note
from turns.runners.base import Question, Reply


def plain(run):
    home = Path(os.environ["RAVEN_RELIABILITY_HOME"])
    match run.text:
        case "copy":
            with run.open(run.attachments[0]) as file:
                assert os.fstat(file.fileno()).st_nlink == 0
                (home / "copy.bin").write_bytes(file.read())
            run.emit("", attachments=[File(home / "copy.bin")])
            (home / "copy.bin").unlink()
            return Question(digest(run.stream(run.attachments[0])), [File(b"", name="../../empty.txt")])
        case "echo":
            try:
                run.open(run.attachments[0])
            except FileNotFoundError:
                return Reply("not stored", run.attachments)
        case "flawed":
            os.mkfifo(home / "pipe")
            big, fine = File(bytes(2**20 + 1), name="big.bin"), File(b"fine", name="fine.txt")
            return Reply("Here.", [File(home / "absent.pdf"), File(home / "pipe"), File(home), big, fine])
        case "busy":
            try:
                for _ in range(10_000):
                    digest(run.stream(run.attachments[0]))
                    note("reading")
            except LeaseLost:
                note("lease lost")
    return None


async def awaited(run):
    with await run.open(run.attachments[0]) as file:
        await run.emit("", attachments=[File(file, name="copy.bin")])
    return Question(digest([piece async for piece in run.stream(run.attachments[0])]), [File(b"", name="empty.txt")])


def digest(pieces):
    return hashlib.sha256(b"".join(pieces)).hexdigest()
