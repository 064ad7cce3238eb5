"""Log lines that cannot hold content: our own events with ids and codes, and of anything else only its place.

An exception's text can quote a message or a URL with a token in it, so only its type and its frames are written.
"""

import json
import logging
import sys
import threading
import time
import traceback
from typing import Any

OURS = "raven_reliability"
# They speak only of processes: a shift carries no text.
TRUSTED = (OURS, "django-q")


class Redacting(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"
        if record.name.partition(".")[0] not in TRUSTED:
            event, fields = "library.message", {"logger": record.name, "line": f"{record.filename}:{record.lineno}"}
        elif hasattr(record, "events"):
            return "\n".join(self._line(at, record.levelname, event, fields, []) for event, fields in record.events)
        else:
            event, fields = record.getMessage(), dict(getattr(record, "fields", {}))
        frames = []
        if record.exc_info and (error := record.exc_info[1]):
            fields["error"] = type(error.__cause__ or error).__name__
            frames = [
                f"{frame.filename}:{frame.lineno} {frame.name}" for frame in traceback.extract_tb(error.__traceback__)
            ]
        return self._line(at, record.levelname, event, fields, frames)

    def _line(self, at: str, level: str, event: str, fields: dict[str, Any], frames: list[str]) -> str:
        fields = {key: value for key, value in fields.items() if value not in ("", None)}
        if self.as_json:
            line: dict[str, Any] = {"at": at, "level": level.lower(), "event": event, **fields}
            return json.dumps(line | {"frames": frames} if frames else line, default=str)
        words = " ".join([at, level, event, *[f"{key}={value}" for key, value in fields.items()]])
        return "\n    ".join([words, *frames])


def configure(level: str, format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Redacting(as_json=format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    set_level(level)
    logging.getLogger("django.request").addFilter(lambda record: bool(record.exc_info))  # not every 4xx
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # its report of a failed write would bypass our formatter


def set_level(level: str) -> None:
    logging.getLogger(OURS).setLevel(level.upper())


def report_uncaught(error: BaseException | None) -> None:
    """Python's own report would print its text."""
    logging.getLogger(OURS).error("uncaught", exc_info=error)


def catch_the_uncaught() -> None:
    sys.excepthook = lambda _, error, __: report_uncaught(error)
    sys.unraisablehook = lambda details: report_uncaught(details.exc_value)
    threading.excepthook = lambda details: report_uncaught(details.exc_value)
