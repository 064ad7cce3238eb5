"""Read an answer with status 200: a stream of server-sent events, or a whole one from a server that sends none."""

import asyncio
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

from aiohttp import ClientError, ClientResponse

from outbox.base.content import MAX_TEXT_BYTES
from outbox.base.http import Oversized
from raven_reliability.agents.openai import wire
from raven_reliability.agents.openai.wire import Trouble
from turns.runners.events import Events
from turns.runners.spool import MARK, Cutter, Spool

MAX_CONTENT_LENGTH = 2 * MAX_TEXT_BYTES  # the longest reply, and as much again for thoughts
CLOSING_SECONDS = 5  # from a finish reason to [DONE]


async def read_answer(response: ClientResponse, hear: Callable[[str], None], spool: Spool) -> str | Trouble:
    """`hear` gets each piece of a stream's content. Long runs of base64 go to the spool."""
    events, answer = Events(spool), Streamed(hear, spool)
    try:
        if ending := await _follow(response, events, answer):
            return ending
        if not events.began and (response.content_type != "text/event-stream" or events.body.lstrip().startswith(b"{")):
            return wire.answer_in(json.loads(events.body))
    except Oversized:
        return wire.TOO_LARGE
    except (ValueError, RecursionError):
        return Trouble(wire.BAD_ANSWER)
    try:
        ending = answer.take(events.feed(b"\n\n"))  # the last event often lacks its blank line
    except (ValueError, RecursionError):  # or it was cut in two
        ending = None
    return ending or (answer.whole() if answer.finish_reason else wire.CONNECTION_LOST)


async def _follow(response: ClientResponse, events: Events, answer: "Streamed") -> str | Trouble | None:
    """None if the body ended before the answer said that it had."""
    try:
        async with asyncio.timeout(None) as closing:
            async for chunk in response.content.iter_any():
                if ending := answer.take(events.feed(chunk)):
                    return ending
                # A server that runs its own tools may go on after a call to one.
                if not answer.finish_reason or answer.finish_reason in wire.CALLS_A_TOOL:
                    closing.reschedule(None)
                elif closing.when() is None:
                    closing.reschedule(asyncio.get_running_loop().time() + CLOSING_SECONDS)
    except (ClientError, OSError):  # which includes the timeout
        if not answer.finish_reason or answer.finish_reason in wire.CALLS_A_TOOL:
            return wire.CONNECTION_LOST
    return None


class Streamed:
    """Puts an answer together from its events."""

    def __init__(self, hear: Callable[[str], None], spool: Spool) -> None:
        self._hear, self._content, self._refusal = hear, io.StringIO(), io.StringIO()
        self._spool, self._cutter = spool, Cutter(spool)  # again, since an image may come in many events
        self._images, self._calls_a_tool = io.StringIO(), False
        self.finish_reason = ""

    def take(self, events: Iterator[tuple[bytes, bytes]]) -> str | Trouble | None:
        """Returns how the answer ends, once that is known."""
        for name, data in events:
            if data == b"[DONE]":
                return self.whole()
            if name == b"error":
                return _error_event(data)
            if name not in (b"", b"message") and not data.startswith(b"{"):  # such as a ping
                continue
            if trouble := self._take_chunk(json.loads(data.decode(errors="replace"))):
                return trouble
        return None

    def whole(self) -> str | Trouble:
        self._content.write(self._cutter.end())
        # A server that counts in UTF-16 may cut an emoji in two.
        content = self._content.getvalue().encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        message = {"content": content, "refusal": self._refusal.getvalue(), "tool_calls": self._calls_a_tool}
        return wire.choice(message | {"images": self._images.getvalue()}, self.finish_reason)

    def _take_chunk(self, chunk: Any) -> Trouble | None:
        match chunk:
            case {"error": dict() | str()} | {"object": "error"} | {"choices": [{"error": dict() | str()}, *_]}:
                return wire.error_in(chunk)
            case {"choices": [dict(choice), *_]}:
                # A `message` is the whole answer, which some servers send instead of the pieces and some after them.
                delta = choice.get("delta") or (not self._content.tell() and choice.get("message")) or {}
                return self._take_delta(delta, str(choice.get("finish_reason") or "").lower())
        return None  # such as the count of tokens

    def _take_delta(self, delta: Any, finish_reason: str) -> Trouble | None:
        if not isinstance(delta, dict) or (piece := wire.text_of(delta.get("content"))) is None:
            return Trouble(wire.BAD_ANSWER)
        if finish_reason or piece:
            self.finish_reason = finish_reason
        piece = "".join(map(self._cutter.feed, self._spool.pieces(piece)))
        self._content.write(piece)
        self._images.write(wire.text_of(delta.get("images")) or "")
        self._refusal.write(wire.text_of(delta.get("refusal")) or "")
        self._calls_a_tool |= bool(delta.get("tool_calls"))
        if self._content.tell() + self._refusal.tell() + self._images.tell() > MAX_CONTENT_LENGTH:
            raise Oversized
        if finish_reason not in wire.UNFINISHED:  # with such a reason, the piece may be an error's text
            self._hear(MARK.sub("", piece))
        return None


def _error_event(data: bytes) -> Trouble:
    try:
        return wire.error_in(json.loads(data))
    except ValueError:
        return Trouble(wire.MODEL_ERROR)
