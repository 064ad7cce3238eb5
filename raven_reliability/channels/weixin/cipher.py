"""iLink's encryption of files, piece by piece: AES-128 in ECB mode with PKCS #7 padding, and a key for each file."""

from base64 import b64decode, b64encode
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from outbox.base.files import Unavailable

BLOCK = KEY_BYTES = 16


def read_key(written: str) -> bytes:
    """Base64, of the key itself or of its hex digits."""
    key = b64decode(written)
    return key if len(key) == KEY_BYTES else bytes.fromhex(key.decode())


def write_key(key: bytes) -> str:
    return b64encode(key.hex().encode()).decode()


def encrypted_size(size: int) -> int:
    return (size // BLOCK + 1) * BLOCK


async def encrypt(pieces: AsyncIterable[bytes], key: bytes) -> AsyncIterator[bytes]:
    scheme, padding = _scheme(key)
    cipher, padder = scheme.encryptor(), padding.padder()
    async for piece in pieces:
        yield cipher.update(padder.update(piece))
    yield cipher.update(padder.finalize()) + cipher.finalize()


async def decrypt(pieces: AsyncIterable[bytes], key: bytes) -> AsyncIterator[bytes]:
    scheme, padding = _scheme(key)
    cipher, unpadder = scheme.decryptor(), padding.unpadder()
    async for piece in pieces:
        yield unpadder.update(cipher.update(piece))
    try:
        last = unpadder.update(cipher.finalize()) + unpadder.finalize()
    except ValueError:  # it was cut short, or the key is wrong
        raise Unavailable("undecryptable", for_now=True) from None
    yield last


def _scheme(key: bytes) -> tuple[Any, Any]:
    """The library takes 7 MB, which only a service that moves Weixin's files should pay."""
    from cryptography.hazmat.primitives import ciphers, padding

    return ciphers.Cipher(ciphers.algorithms.AES128(key), ciphers.modes.ECB()), padding.PKCS7(8 * BLOCK)
