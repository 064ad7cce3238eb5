"""Which `path` references may be opened. Only those that release 0.1.0 queued, for it sent Raven's files that way.

Raven's files are stored now, so a newer path is some other program's word, and must not get a local file uploaded.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path, PurePath

from raven_reliability.client import Client


class OldPaths:
    def __init__(self, client: Client, marker: Path) -> None:
        """`marker` is made at the first start of a bridge that stores files."""
        with suppress(FileExistsError):
            marker.touch(exist_ok=False)
        self._client, self._until = client, marker.stat().st_mtime

    async def allowed_in(self, delivery_id: str) -> bool:
        delivery = await self._client.call("GET", f"/deliveries/{delivery_id}")
        return datetime.fromisoformat(delivery["created_at"]).timestamp() < self._until


def naming(text: str, paths: Iterable[str]) -> str:
    """The service names a stored file that is not sent, but it knows nothing of a reference."""
    return "\n".join(filter(None, [text, *(f"I could not send the file {PurePath(path).name}." for path in paths)]))
