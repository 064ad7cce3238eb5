"""What a model is shown of a run's files. Their bytes decide, since a stated type may be wrong."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from outbox.base.content import Attached
from outbox.base.errors import NotFound
from outbox.base.files import Files
from turns.runners.embedding import Embedded
from turns.runners.messages import Said, as_prompt, files_in

Content = str | list[dict[str, Any]]

# For one request. In base64 the images make 27 MiB, and hosted models take from 32 MB.
MOST_IMAGES, MOST_IMAGE_BYTES = 10, 20 * 2**20
MOST_TEXT_BYTES, LARGEST_TEXT_BYTES = 128 * 1024, 64 * 1024
IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.S
)
NOT_TEXT = re.compile(r"\A%PDF-|[\x00-\x08\x0e-\x1a]")
NO_IMAGES = "[The images could not be shown to you.]"


@dataclass(repr=False)
class Shown:
    prompt: str  # which names every attachment
    texts: list[str] = field(default_factory=list)
    images: list[Embedded] = field(default_factory=list)

    def content(self, *, with_images: bool) -> Content:
        text = "\n\n".join([self.prompt, *self.texts])
        if not self.images:
            return text
        if not with_images:
            return f"{text}\n\n{NO_IMAGES}"
        parts: list[dict[str, Any]] = [{"type": "text", "text": text}]
        for image in self.images:
            parts.append({"type": "text", "text": f"[The attachment {image.file['name']}]"})
            parts.append({"type": "image_url", "image_url": {"url": image}})
        return parts


async def show(messages: Sequence[Said], files: Files, most_image_bytes: int | None = None) -> Shown:
    """If not all fit, the newest are shown, and a message's own before those that it quotes."""
    shown, image_room, text_room = Shown(as_prompt(messages)), most_image_bytes or MOST_IMAGE_BYTES, MOST_TEXT_BYTES
    for file in reversed({file["id"]: file for file in files_in(messages) if "id" in file}.values()):
        start, size = await _beginning(file, files), file["size"]
        if image := IMAGE.match(start):
            if size <= image_room and len(shown.images) < MOST_IMAGES:
                shown.images.insert(0, Embedded(files, file, f"data:image/{image.lastgroup};base64,"))
                image_room -= size
        elif size <= min(text_room, LARGEST_TEXT_BYTES) and (text := _as_text(start)):
            # As in a quote, no line of it can begin as a speaker or a heading does.
            lines = [f"[The attachment {file['name']}]", *(f"> {line}" for line in text.splitlines())]
            shown.texts.insert(0, "\n".join(lines))
            text_room -= size
    return shown


async def _beginning(file: Attached, files: Files) -> bytes:
    start = b""
    try:
        async for piece in files.read(file["id"]):
            if len(start := start + piece) >= LARGEST_TEXT_BYTES:
                break
    except NotFound:
        return b""
    return start


def _as_text(data: bytes) -> str:
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        return ""
    return "" if NOT_TEXT.search(text) else text
