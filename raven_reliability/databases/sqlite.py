"""Connection settings for SQLite."""

from pathlib import Path
from typing import Any

from outbox.db import wal

LOCK_TIMEOUT_SECONDS = 5


def settings(path: Path) -> dict[str, Any]:
    pragmas = f"{wal.PRAGMAS}; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON"
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": path,
        "CONN_MAX_AGE": None,
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": LOCK_TIMEOUT_SECONDS, "init_command": pragmas},
    }
