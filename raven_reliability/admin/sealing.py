"""Put a private value in a URL. It is encrypted, since a proxy logs URLs and people share them."""

from contextlib import suppress

from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode

from outbox.ids import decipher, encipher

CHECK = bytes(8)  # under another key, or after any change, these do not come back
BLOCK = 32  # the length of a short value is hidden too


def seal(value: str) -> str:
    data = value.encode() + CHECK
    return urlsafe_base64_encode(encipher(data + bytes(-len(data) % BLOCK)))


def unseal(token: str) -> str | None:
    with suppress(ValueError):
        data = urlsafe_base64_decode(token)
        if len(data) % BLOCK == 0 and (data := decipher(data)).endswith(CHECK):
            return data.rstrip(b"\0").decode()
    return None
