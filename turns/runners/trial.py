"""The test prompt. It holds no user's words, so what a server answers to it may be shown whole."""

import json
from contextlib import suppress

from aiohttp import ClientResponse

PROMPT = "Reply with the word OK."
MOST_BYTES = 64 * 1024


async def whole_body(response: ClientResponse) -> str:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MOST_BYTES:
            return f"{body[:MOST_BYTES].decode(errors='replace')}\n[cut off after 64 KiB]"
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(body), ensure_ascii=False, indent=2)  # escapes would hide a Chinese error
    return body.decode(errors="replace")
