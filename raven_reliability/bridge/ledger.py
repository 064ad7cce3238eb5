"""What the gateway must not forget if it is killed: one file for each message that the service does not have yet."""

import hashlib
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from raven_reliability.bridge.host import Place
from raven_reliability.config import home

log = logging.getLogger("raven_reliability.bridge")


@dataclass(frozen=True, repr=False)
class Entry:
    key: str  # under which the service takes it only once
    place: Place
    text: str = ""
    files: Sequence[str] = ()
    sender: str | None = None  # None for a message to the chat
    history: Sequence[str] = ()  # a request and a note, for the gateway's own history
    written_at: int = field(default_factory=time.time_ns)


class Ledger:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder

    def __contains__(self, entry: Entry) -> bool:
        return self._path(entry).exists()

    def write(self, entry: Entry) -> None:
        """It is whole and on the disk when this returns."""
        home.replace(self._path(entry), json.dumps(asdict(entry)))

    def remove(self, entry: Entry) -> None:
        self._path(entry).unlink(missing_ok=True)

    def left_over(self) -> list[Entry]:
        """Oldest first."""
        entries = []
        for path in self._folder.iterdir():
            try:
                fields = json.loads(path.read_bytes()) if path.suffix == ".json" else None
                entries.append(Entry(**fields | {"place": Place(**fields["place"])})) if fields else path.unlink()
            except (ValueError, TypeError, KeyError):
                log.warning("%s cannot be read, and is passed over.", path)
        return sorted(entries, key=lambda entry: entry.written_at)

    def _path(self, entry: Entry) -> Path:
        name = hashlib.sha256(json.dumps([*entry.place.key, entry.sender, entry.key]).encode()).hexdigest()
        return self._folder / f"{name[:32]}.json"
