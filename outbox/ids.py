"""Public ids, index keys and fingerprints."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.crypto import salted_hmac

ID_PATTERN = "[0-9a-f]{24}"
ROUNDS = 10  # as in FF1, the standard Feistel cipher for values this short


def new_id() -> str:
    """The second, then 64 random bits: 24 characters, since Discord's idempotency key holds 25.

    Rows made together then share their index pages, however many are stored. Nothing takes its order from an id.
    """
    return f"{int(time.time()):08x}{secrets.token_hex(8)}"


def digest(*parts: object) -> str:
    """A key to index in place of values that can overflow an index. Never show one: a phone number is guessable."""
    return hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=12).hexdigest()


def short_digest(value: str) -> str:
    """What a search finds a value by. Two values can share one, and like any digest it is never shown."""
    return hashlib.sha256(value.encode()).hexdigest()[:8]


def fingerprint(value: str) -> str:
    """What operators see in place of a private value. It is keyed, so it cannot be matched against guesses."""
    return fingerprint_of(short_digest(value)) if value else ""


def fingerprint_of(short: str) -> str:
    """A short digest, encrypted. So one index serves a value and its fingerprint, and no row depends on the key."""
    return encipher(bytes.fromhex(short)).hex()


def digest_behind(shown: str) -> str | None:
    """The short digest that a fingerprint stands for. None if this cannot be a fingerprint."""
    return decipher(bytes.fromhex(shown)).hex() if re.fullmatch("[0-9a-fA-F]{8}", shown) else None


def encipher(data: bytes) -> bytes:
    """A keyed permutation of the strings of one even length."""
    return _feistel(data, range(ROUNDS))


def decipher(data: bytes) -> bytes:
    return _feistel(data, reversed(range(ROUNDS)))


def _feistel(data: bytes, rounds: Iterable[int]) -> bytes:
    key, half = salted_hmac("fingerprint", "", algorithm="sha256").digest(), len(data) // 2
    left, right = data[:half], data[half:]
    for number in rounds:
        noise = hashlib.shake_256(key + bytes([number]) + right).digest(half)
        left, right = right, (int.from_bytes(left) ^ int.from_bytes(noise)).to_bytes(half)
    return right + left


class IdField(models.CharField):  # type: ignore[type-arg]
    """An id or a digest. Compared as bytes, which also spares PostgreSQL a second index for LIKE."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{**options, "max_length": 24})

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return 'character varying(24) COLLATE "C"' if connection.vendor == "postgresql" else "varchar(24)"
