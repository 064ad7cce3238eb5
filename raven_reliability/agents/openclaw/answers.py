"""Make a turn's ending of what the agent said, and copy in the files that the gateway has published with it."""

import asyncio
import re
from collections.abc import Sequence
from urllib.parse import quote

from aiohttp import ClientError, ClientTimeout

from outbox.base.content import MAX_ATTACHMENTS, MAX_REFERENCE_LENGTH, MAX_TEXT_BYTES, Attached
from outbox.base.errors import Refused
from outbox.base.files import Files, safe_name
from raven_reliability.agents.openclaw import transcript
from raven_reliability.agents.openclaw.gateway import CALL_SECONDS, Address, Gateway, Unavailable
from raven_reliability.agents.openclaw.transcript import Trace
from raven_reliability.agents.openclaw.wire import Block
from turns.runners.base import Failure, Reply
from turns.runners.spool import within_limit
from turns.runners.verbs import Emit, Line

FILE_BLOCKS = ("image", "audio", "video", "file", "attachment", "attachment_error")
PUBLISHED = re.compile(r"artifact_managed_(?:image|media)_([0-9a-f-]{36})")
FILE_WAITS = (1, 4, 1)  # seconds after each try
BY_STATUS = {"failed": "agent_failed", "timeout": "agent_failed", "killed": "agent_cancelled"}
BY_STOP_REASON = {"error": "agent_failed", "aborted": "agent_cancelled", "length": "cut_off_by_length"}


async def ending(gateway: Gateway, seen: Trace, line: Line, unread: Sequence[str]) -> Reply | Failure:
    """A steered turn may have several answers. An error's words are the model provider's, and are never shown."""
    session = seen.state.session
    said = [row for row in seen.said if row.stop_reason not in ("error", "aborted")]
    rows = [await transcript.whole(gateway, session, row) for row in said]
    text = "\n\n".join(filter(None, (row.text for row in rows)))
    blocks = [block for row in rows for block in row.content if block.type in FILE_BLOCKS]
    files = [await _file(gateway, session, block, line.files) for block in blocks[:MAX_ATTACHMENTS]]
    files = within_limit(files + [{}] * len(blocks[MAX_ATTACHMENTS:]))
    if not (code := _failure(seen)):
        return Reply(text, files, unread)
    if text or files:
        await line(Emit(key="cut off", text=text[: MAX_TEXT_BYTES // 4], attachments=files))
    return Failure(code, unread)


def _failure(seen: Trace) -> str | None:
    if seen.last and seen.state.status in BY_STATUS:
        return BY_STATUS[seen.state.status]
    if seen.said:
        return BY_STOP_REASON.get(seen.said[-1].stop_reason)
    return None if seen.last else "agent_cancelled"


async def _file(gateway: Gateway, session: str, block: Block, files: Files) -> Attached:
    """An outage of the gateway is waited out, but one file that it cannot give must not hold back the words."""
    for wait in FILE_WAITS:
        try:
            return await _copy(gateway.address, session, block, files)
        except Unavailable as fault:
            code = fault.code
        await asyncio.sleep(wait)
        await transcript.glance(gateway, session)  # raises in an outage
    return {"name": safe_name(block.name, block.mime_type), "missing": code}


async def _copy(address: Address, session: str, block: Block, files: Files) -> Attached:
    """The address is made here, of an id and our own session. A link is passed on, and no link or path is opened."""
    name = safe_name(block.name, block.mime_type)
    if not (published := PUBLISHED.fullmatch(block.artifact_id)):
        linked = block.url.startswith(("https://", "http://")) and len(block.url) <= MAX_REFERENCE_LENGTH
        return {"name": name, "url": block.url} if linked else {"name": name, "missing": "not_offered"}
    path = f"api/chat/media/outgoing/{quote(session, safe='')}/{published[1]}/full"
    try:
        async with address.http.get(
            address.url.joinpath(path, encoded=True),
            headers={"Authorization": f"Bearer {address.token}"},
            timeout=ClientTimeout(connect=CALL_SECONDS, sock_read=CALL_SECONDS),
            allow_redirects=False,
        ) as response:
            if response.status == 503:
                raise Unavailable("http_503")
            if response.status != 200:
                return {"name": name, "missing": f"http_{response.status}"}
            return await files.write(name, block.mime_type, response.content.iter_any(), response.content_length)
    except Refused as error:
        return {"name": name, "missing": error.code}
    except (ClientError, OSError):
        raise Unavailable("connection_lost") from None
