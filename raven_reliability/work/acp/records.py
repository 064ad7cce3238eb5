"""What is kept on disk of each conversation: a record of its session, and a folder for its files."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from raven_reliability.errors import SetupError
from raven_reliability.work.folders import AS_A_FOLDER, remove

FORGET_AFTER_SECONDS = 180 * 86400  # the service's default for its own records


class Unsent(BaseModel):
    key: str
    text: str
    attachments: list[Any] = []


class Record(BaseModel):
    key: str  # the service's name for the session
    session_id: str = ""  # the agent's
    channel: str = ""
    conversation: str = ""
    context: dict[str, Any] = {}
    used_at: float = 0
    in_prompt: bool = False  # its latest prompt was not seen to end
    reminds: bool = False  # the agent may have something to say here later
    set_aside: bool = False  # closed although it reminds, and the conversation was told
    unsent: list[Unsent] = []

    @property
    def is_awaited(self) -> bool:
        return self.reminds and not self.set_aside


class Records:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, key: str) -> Record:
        try:
            return Record.model_validate_json(self._path(key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return Record(key=key)

    def write(self, record: Record) -> None:
        draft = self._path(record.key).with_suffix(".part")
        with draft.open("w", encoding="utf-8") as stream:
            stream.write(record.model_dump_json())
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(self._path(record.key))

    def folder(self, key: str) -> Path:
        return self._root / key

    def tidy(self) -> list[Record]:
        """Forget the conversations that have long been silent. Returns those that must be looked after."""
        wanted = []
        for path in self._root.glob("*.json"):
            if (record := self.read(path.stem)).is_awaited or record.unsent:
                wanted.append(record)
            elif path.stat().st_mtime < time.time() - FORGET_AFTER_SECONDS:
                remove(self.folder(record.key))
                path.unlink()
        return wanted

    def _path(self, key: str) -> Path:
        return self._root / f"{key}.json"


@contextmanager
def locked_records(root: Path) -> Iterator[Records]:
    """A second worker would claim the answers to the first one's questions, and open its sessions twice."""
    with ExitStack() as stack:
        try:
            for folder in (root.parent.parent, root.parent, root):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.callback(os.close, descriptor := os.open(root, AS_A_FOLDER))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"Another `work --acp` is running for the agent {root.name}. Stop it first.") from None
        except OSError as error:
            raise SetupError(f"Cannot keep sessions in {root}: {error.strerror}.") from None
        yield Records(root.resolve())
