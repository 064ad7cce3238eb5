"""Give the gateway a sender's messages, with their files."""

import asyncio
import json
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from outbox.base.content import Attached
from outbox.base.errors import NotFound
from outbox.base.files import Files
from raven_reliability.agents.openclaw.gateway import Gateway, Rejected
from raven_reliability.agents.openclaw.wire import Hello
from turns.runners.messages import Said, as_prompt, files_in
from turns.runners.wire import Wire

LEFT_OUT = "[Not all of the attachments could be passed on to you.]"
ENVELOPE_BYTES = 1024  # more than a request, or one file in it, needs besides its content


@dataclass(frozen=True, repr=False)
class Sender:
    files: Files
    one_upload: asyncio.Lock  # a frame has to be whole in memory

    async def send(self, gateway: Gateway, params: dict[str, Any], messages: Sequence[Said]) -> None:
        """Return once it is accepted. A refusal comes before any work, so the words may then go without their files."""
        text = as_prompt(messages)
        params = params | {"suppressCommandInterpretation": True}
        stored = list({file["id"]: file for file in files_in(messages) if "id" in file}.values())
        room = gateway.hello.largest_frame - len(json.dumps(text, ensure_ascii=False).encode()) - ENVELOPE_BYTES
        if fitting := _that_fit(stored, gateway.hello, room):
            with suppress(Rejected, NotFound):
                async with self.one_upload:
                    attachments = [await self._attachment(file) for file in fitting]
                    message = text if len(fitting) == len(stored) else f"{text}\n\n{LEFT_OUT}"
                    await gateway.call("chat.send", params | {"message": message, "attachments": attachments}, Wire)
                    return
        await gateway.call("chat.send", params | {"message": f"{text}\n\n{LEFT_OUT}" if stored else text}, Wire)

    async def _attachment(self, file: Attached) -> dict[str, str]:
        data = b"".join([piece async for piece in self.files.read(file["id"])])
        return {"fileName": file["name"], "mimeType": file["type"], "content": b64encode(data).decode()}


def _that_fit(stored: list[Attached], hello: Hello, room: int) -> list[Attached]:
    """The newest first. The gateway refuses an empty file."""
    fitting: list[Attached] = []
    for file in reversed(stored):
        largest = hello.largest_image if file["type"].startswith("image/") else hello.largest_file
        if 0 < file["size"] <= largest and (needed := file["size"] * 4 // 3 + ENVELOPE_BYTES) <= room:
            fitting.insert(0, file)
            room -= needed
    return fitting
