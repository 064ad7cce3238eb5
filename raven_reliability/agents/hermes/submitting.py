"""Begin a run. hermes takes no idempotency key and lists no runs, so what may have arrived is never resent."""

import asyncio
from contextlib import suppress
from typing import Any, TypedDict

from outbox.base.errors import Fenced
from raven_reliability.agents.hermes import history
from raven_reliability.agents.hermes.wire import MOST_REQUEST_BYTES, Server
from turns.runners.base import Run
from turns.runners.embedding import json_request
from turns.runners.showing import show
from turns.runners.verbs import Line, Renew, Start

MOST_IMAGE_BYTES = 5 * 2**20  # in base64 that leaves 3 MB of a request for the history
GRACE_SECONDS = 30  # for a request that was under way when its turn was stopped


class Handle(TypedDict):
    run: str
    session: str
    after: int  # the id of the session's last message before this run


async def prepare(server: Server, run: Run, line: Line) -> tuple[dict[str, Any], int]:
    """The request's body, and the handle's `after`. Nothing here begins any work."""
    # A run that was stopped a moment ago may still be writing to the session.
    match run.earlier_handle:
        case {"run": str(earlier)} if not await server.has_ended(earlier):
            await server.stop(earlier)
    session = await server.session(run.session)
    content = (await show(run.messages, line.files, MOST_IMAGE_BYTES)).content(with_images=True)
    body: dict[str, Any] = {
        "input": content if isinstance(content, str) else [{"role": "user", "content": content}],
        "session_id": session.session_id or run.session,
        "instructions": history.INSTRUCTIONS,
        "conversation_history": [],
    }
    room = MOST_REQUEST_BYTES - int(json_request(body, {})["headers"]["Content-Length"])
    body["conversation_history"] = history.as_history(session.messages, room)
    return body, history.last_id(session.messages)


async def submit(server: Server, line: Line, body: dict[str, Any], after: int) -> Handle:
    await line(Start())
    submitting = asyncio.create_task(_submit(server, line, body, after))
    try:
        return await asyncio.shield(submitting)
    except asyncio.CancelledError:
        # Only hermes's answer names the run. Were it dropped, nobody could ever stop that run.
        with suppress(Exception):
            await asyncio.wait_for(submitting, GRACE_SECONDS)
        raise


async def _submit(server: Server, line: Line, body: dict[str, Any], after: int) -> Handle:
    handle = Handle(run=await server.submit(body), session=body["session_id"], after=after)
    try:
        await line(Renew(handle=handle))
    except (Fenced, asyncio.CancelledError):  # the turn ended without its handle, so no stop is queued for it
        await server.stop(handle["run"])
        raise
    return handle
