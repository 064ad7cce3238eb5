"""Connection settings for SQLite."""

from pathlib import Path
from typing import Any

LOCK_TIMEOUT_SECONDS = 5


def settings(path: Path) -> dict[str, Any]:
    pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit=67108864"
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": path,
        "CONN_MAX_AGE": None,
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": LOCK_TIMEOUT_SECONDS, "init_command": pragmas},
    }
