"""A job's message as content blocks, and the agent's blocks as files."""

import asyncio
import mimetypes
import os
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote, urlsplit

from raven_reliability.client import Attachment, File, Job, Refused
from raven_reliability.client.files import Offered, name_of
from raven_reliability.work.acp.agent import Json
from raven_reliability.work.files import offer_plain_file
from raven_reliability.work.folders import AS_A_FOLDER

IMAGE_TYPES = {"image/gif", "image/jpeg", "image/png", "image/webp"}  # those that models take
IMAGE_BYTES, ALL_IMAGES_BYTES = 5 * 2**20, 20 * 2**20  # beyond these, an image goes as a link like any file


async def blocks_of(job: Job, folder: Path, *, takes_images: bool) -> list[Json]:
    blocks: list[Json] = []
    lines, room = [job.prompt], ALL_IMAGES_BYTES if takes_images else 0
    for file in job.files:
        try:
            (folder / "received").mkdir(exist_ok=True)
            path = await job.save(file, folder / "received")
        except (Refused, OSError):
            lines.append(f"[Could not be saved: {file['name']}]")
            continue
        lines.append(f"[Saved as {path}]")
        type, size = file.get("type", ""), path.stat().st_size
        if type in IMAGE_TYPES and 0 < size <= min(IMAGE_BYTES, room):
            room -= size
            data = b64encode(await asyncio.to_thread(path.read_bytes)).decode()
            blocks.append({"type": "image", "mimeType": type, "data": data})
        else:
            link = {"type": "resource_link", "uri": path.as_uri(), "name": path.name, "size": size}
            blocks.append(link | ({"mimeType": type} if type else {}))
    return [{"type": "text", "text": "\n".join(lines)}, *blocks]


def words_in(block: Json) -> str | None:
    """None if the block is a file. A link to anything but a local file is shown, and never opened."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource_link", "uri": str(uri)} if not uri.startswith(("file:", "/")):
            return f"\n{uri}\n"
    return None


def file_in(block: Json, own_folders: Sequence[Path]) -> Offered:
    try:
        match block:
            case {"type": "resource_link", "uri": str(uri)}:
                return _linked(_path_in(uri), own_folders)
            case {"type": "image" | "audio" as kind, "data": str(data), "mimeType": str(type)}:
                return File(b64decode(data), f"{kind}{mimetypes.guess_extension(type) or ''}", type)
            case {"resource": {"uri": str(uri), "blob": str(data)}}:
                return File(b64decode(data), _path_in(uri).name or "file")
            case {"resource": {"uri": str(uri), "text": str(text)}}:
                return File(text.encode(errors="replace"), _path_in(uri).name or "file.txt")
    except ValueError:
        pass
    return Attachment(name="file", missing="unreadable")


def _path_in(uri: str) -> Path:
    return Path(os.path.normpath(uri if uri.startswith("/") else unquote(urlsplit(uri).path)))


def _linked(path: Path, own_folders: Sequence[Path]) -> Offered:
    """A sender can talk an agent into naming any path. No step from its own folder to the file follows a link."""
    name = name_of(File(path)) or "file"
    if not (root := next((folder for folder in own_folders if folder in path.parents), None)):
        return Attachment(name=name, missing="outside_its_folder")
    try:
        with ExitStack() as stack:
            stack.callback(os.close, parent := os.open(root, AS_A_FOLDER))
            for step in path.parent.relative_to(root).parts:
                stack.callback(os.close, parent := os.open(step, AS_A_FOLDER, dir_fd=parent))
            return offer_plain_file(path.name, parent)
    except OSError:
        return Attachment(name=name, missing="unreadable")
