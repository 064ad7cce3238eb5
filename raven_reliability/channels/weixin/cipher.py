"""iLink's encryption of files, piece by piece: AES-128 in ECB mode with PKCS #7 padding, and a key for each file."""

from base64 import b64decode, b64encode
from collections.abc import AsyncIterable, AsyncIterator

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from outbox.base.files import Unavailable

BLOCK = KEY_BYTES = 16
PADDING = PKCS7(8 * BLOCK)


def read_key(written: str) -> bytes:
    """Base64, of the key itself or of its hex digits."""
    key = b64decode(written)
    return key if len(key) == KEY_BYTES else bytes.fromhex(key.decode())


def write_key(key: bytes) -> str:
    return b64encode(key.hex().encode()).decode()


def encrypted_size(size: int) -> int:
    return (size // BLOCK + 1) * BLOCK


async def encrypt(pieces: AsyncIterable[bytes], key: bytes) -> AsyncIterator[bytes]:
    cipher, padder = Cipher(algorithms.AES128(key), modes.ECB()).encryptor(), PADDING.padder()
    async for piece in pieces:
        yield cipher.update(padder.update(piece))
    yield cipher.update(padder.finalize()) + cipher.finalize()


async def decrypt(pieces: AsyncIterable[bytes], key: bytes) -> AsyncIterator[bytes]:
    cipher, unpadder = Cipher(algorithms.AES128(key), modes.ECB()).decryptor(), PADDING.unpadder()
    async for piece in pieces:
        yield unpadder.update(cipher.update(piece))
    try:
        last = unpadder.update(cipher.finalize()) + unpadder.finalize()
    except ValueError:  # it was cut short, or the key is wrong
        raise Unavailable("undecryptable", for_now=True) from None
    yield last
