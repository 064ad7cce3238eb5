"""Public ids, index keys and fingerprints."""

import hashlib
import secrets
import time
from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.crypto import salted_hmac

ID_PATTERN = "[0-9a-f]{24}"


def new_id() -> str:
    """The second, then 64 random bits: 24 characters, since Discord's idempotency key holds 25.

    Rows made together then share their index pages, however many are stored. Nothing takes its order from an id.
    """
    return f"{int(time.time()):08x}{secrets.token_hex(8)}"


def digest(*parts: object) -> str:
    """A key to index in place of values that can overflow an index. Never show one: a phone number is guessable."""
    return hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=12).hexdigest()


def fingerprint(value: str) -> str:
    """What operators see in place of a private value. It is keyed, so it cannot be matched against guesses."""
    return salted_hmac("fingerprint", value, algorithm="sha256").hexdigest()[:8] if value else ""


class IdField(models.CharField):  # type: ignore[type-arg]
    """An id or a digest. Compared as bytes, which also spares PostgreSQL a second index for LIKE."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "max_length": 24})

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return 'character varying(24) COLLATE "C"' if connection.vendor == "postgresql" else "varchar(24)"
