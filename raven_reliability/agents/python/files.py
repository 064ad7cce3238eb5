"""In the agent's process: move files over the line, a piece at a time. Everything here blocks."""

import logging
import os
import tempfile
import uuid
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

from outbox.base.content import MAX_ATTACHMENTS, MAX_ID_LENGTH
from raven_reliability.agents.python.line import Declined, Line
from raven_reliability.client import LeaseLost
from raven_reliability.client.files import PIECE_BYTES, File, name_of, open_source

log = logging.getLogger("raven_reliability.agents")


def pieces_of(line: Line, lease_id: str, attachment: dict[str, Any]) -> Iterator[bytes]:
    if not attachment.get("id"):
        raise FileNotFoundError(f"this attachment is not stored ({attachment.get('missing', 'a reference')})")
    return _fetch(line, lease_id, str(attachment["id"]))


def _fetch(line: Line, lease_id: str, file_id: str) -> Iterator[bytes]:
    key = uuid.uuid4().hex
    try:
        while piece := line.transfer(lease_id, "read", key, file_id):
            yield b64decode(piece)
    except Declined as refusal:
        raise FileNotFoundError(f"this attachment cannot be read ({refusal})") from None


def copy_of(pieces: Iterator[bytes]) -> IO[bytes]:
    """The copy has no name on the disk, so no kill leaves it behind."""
    with ExitStack() as on_failure:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        copy.writelines(pieces)
        copy.seek(0)
        on_failure.pop_all()
    return copy


def are_offered(attachments: object) -> bool:
    """Too many are refused later, with nothing stored for them."""
    fit = isinstance(attachments, list | tuple) and len(attachments) <= MAX_ATTACHMENTS and attachments
    return any(isinstance(one, File) for one in fit or ())


def store_offered(line: Line, lease_id: str, attachments: Any) -> list[Any]:
    return [_store(line, lease_id, one) if isinstance(one, File) else one for one in attachments]


def _store(line: Line, lease_id: str, file: File) -> Any:
    name, key = name_of(file), uuid.uuid4().hex
    try:
        with open_source(file) as source:
            size = source.seek(0, os.SEEK_END)
            source.seek(0)
            line.transfer(lease_id, "begin", key, name, str(file.type or "")[:MAX_ID_LENGTH], size)
            while piece := source.read(PIECE_BYTES):
                line.transfer(lease_id, "write", key, b64encode(piece).decode())
        return line.transfer(lease_id, "finish", key)
    except LeaseLost:
        raise
    except Exception as error:  # an open file may be of any class
        code = str(error) if isinstance(error, Declined) else "unreadable"
        log.warning("agent.file_not_stored", extra={"fields": {"lease": lease_id, "code": code}})
        return {"name": name, "missing": code}
