"""The bytes that a message carries, and those that must come back for it."""

import hashlib
from random import Random

SIZES = (1, 2_000, 2_000, 700_000, 1_500_000)  # the last two take several of the store's chunks


def sent_with(name: str) -> bytes:
    random = Random(name)
    return random.randbytes(random.choice(SIZES))


def made_from(data: bytes) -> bytes:
    """Only an agent that has read every byte can make it."""
    return b"made from " + data[::-1]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
