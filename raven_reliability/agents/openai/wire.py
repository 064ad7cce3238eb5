"""What chat-completions servers answer, in the shapes that real ones use. Of an error, only a code is kept."""

import json
import re
from asyncio import IncompleteReadError
from dataclasses import dataclass, field, replace
from typing import Any

from aiohttp import ClientResponse

from outbox.base.http import retry_after

BAD_KEY, NO_CREDIT, UNKNOWN_MODEL = "bad_key", "no_credit", "unknown_model"
CONTEXT_TOO_LONG, FILTERED = "context_too_long", "content_filter"
MODEL_ERROR, EMPTY_ANSWER, BAD_ANSWER, CUT_OFF = "model_error", "empty_answer", "bad_answer", "cut_off_by_length"

# Matched against an error's code, type and message. Missing a cause here only makes the result slower.
CAUSES = {
    NO_CREDIT: r"insufficient.(quota|credit|balance|funds)|credit.balance|billing_|exceeded_current_quota",
    BAD_KEY: r"(invalid|incorrect).api.key|api.key.(invalid|not valid|expired)|authentication_error",
    CONTEXT_TOO_LONG: r"context.(length|size|window)|too.(long|large)|too many tokens|token count",
    FILTERED: r"content.(filter|policy)|moderation",
    UNKNOWN_MODEL: r"model.not.found|(invalid|unknown|not a valid).model|model\b.{0,120}(not found|not exist)",
}
CAUSES_OF_429 = {NO_CREDIT: CAUSES[NO_CREDIT], CONTEXT_TOO_LONG: "request too large"}
BY_STATUS = {401: BAD_KEY, 402: NO_CREDIT, 413: CONTEXT_TOO_LONG}
CALLS_A_TOOL = ("tool_calls", "function_call")
UNFINISHED = {
    **dict.fromkeys(["length", "max_tokens", "model_length"], CUT_OFF),
    **dict.fromkeys(["content_filter", "safety", "sensitive"], "cut_off_by_content_filter"),
    **dict.fromkeys(CALLS_A_TOOL, BAD_ANSWER),  # it waits for a tool that we do not have
    **dict.fromkeys(["error", "abort", "network_error", "insufficient_system_resource"], MODEL_ERROR),
}
THOUGHTS = re.compile(r"\A(?:\s*<think>.*?(?:</think>\s*|\Z))+", re.DOTALL)

# Even an agent with tools is asked again after this, so the error has to say that the option itself is refused.
MAY_REFUSE_STREAMS = {f"http_{status}" for status in (400, 403, 405, 406, 415, 422, 501)}
_STREAM = r"(?<![a-z])stream(ing|ed)?(?![a-z])"
_REFUSED = (
    r"(not|n't) (\w+ )?(support|allow|permit|implement|available|enabled)|unsupported|disabled|must be|only support"
    r"|(unknown|unrecognized|unexpected|invalid) (\w+ )?(field|param|argument|key|value)"
)
NO_STREAMS = re.compile(rf'{_STREAM}.{{0,60}}({_REFUSED})|({_REFUSED}).{{0,60}}{_STREAM}|"param": ?"stream"', re.I)
# The same goes for images, of which it must take none at all: a fault in one image may be about a tool's screenshot.
# The last pattern is from servers that know `content` only as a string.
MAY_REFUSE_IMAGES = (400, 404, 415, 422, 501)
_IMAGE = r"(?<![a-z])(images?|vision|multi.?modal)(?![a-z])"
_UNFIT = (
    r"(not|n't) (\w+ )?(support|allow|enabled)|only support|no endpoints|unknown variant"
    r"|unsupported (content|part|type|input)"
)
NO_IMAGES = re.compile(
    rf"{_IMAGE}.{{0,60}}({_UNFIT})|({_UNFIT}).{{0,60}}{_IMAGE}|not an? (vision|multi.?modal)|"
    r"content.{0,60}(must|should) be a (valid )?string",
    re.I,
)
NO_IMAGES_BY_STATUS = {
    413: re.compile(r"(entity|payload|body|content) (is )?too large|request_too_large|body size", re.I),
    500: re.compile("image input is not supported|missing data required for image input"),  # llama.cpp, Ollama
}
ERROR_BYTES = 4096


@dataclass(frozen=True)
class Trouble:
    """A call that brought no whole answer."""

    code: str
    status: int = 200
    retry_after: float | None = None
    text: str = field(default="", repr=False)  # the beginning of an answer that ran out of room
    refuses_streams: bool = False
    refuses_images: bool = False

    @property
    def refuses_the_request(self) -> bool:
        """The same request will never be taken. A filter is left out, since it usually means the newest message."""
        refused = 400 <= self.status < 500 and self.status not in (408, 429) and self.code != FILTERED
        return refused or self.code == CONTEXT_TOO_LONG


UNREACHABLE, CONNECTION_LOST = Trouble("unreachable", 0), Trouble("connection_lost", 0)
TOO_LARGE = Trouble("answer_too_large")


async def read_refusal(response: ClientResponse) -> Trouble:
    try:
        start = await response.content.readexactly(ERROR_BYTES)  # `read` would stop at the first piece to arrive
    except IncompleteReadError as short:
        start = short.partial
    words = start.decode(errors="replace")
    trouble = _refusal(response.status, words, retry_after(response))
    no_images = NO_IMAGES if response.status in MAY_REFUSE_IMAGES else NO_IMAGES_BY_STATUS.get(response.status)
    return replace(
        trouble,
        refuses_streams=trouble.code in MAY_REFUSE_STREAMS and bool(NO_STREAMS.search(words)),
        refuses_images=trouble.code != FILTERED and bool(no_images and no_images.search(words)),
    )


def without_thoughts(text: str) -> str:
    """Only leading blocks: one further on is part of the answer."""
    return THOUGHTS.sub("", text)


def _refusal(status: int, words: str, wait: float | None = None) -> Trouble:
    # A 5xx may quote anything that went wrong behind it, and a 429 that speaks of tokens is usually about their rate.
    causes = {} if status >= 500 else CAUSES_OF_429 if status == 429 else CAUSES
    named = (code for code, pattern in causes.items() if re.search(pattern, words, re.IGNORECASE))
    return Trouble(BY_STATUS.get(status) or next(named, f"http_{status}"), status, wait)


def answer_in(body: Any) -> str | Trouble:
    match body:
        case {"choices": [{"error": dict() | str()}, *_]}:
            return Trouble(MODEL_ERROR)
        case {"choices": [{"message": dict(message)} as first, *_]}:
            return choice(message, str(first.get("finish_reason")).lower())
        case {"error": dict() | str()}:
            return error_in(body)
    return Trouble(BAD_ANSWER)


def error_in(body: Any) -> Trouble:
    """From a server that had already sent its 200. It may name the status that it would have given."""
    match body:
        case {"error": {"code": code}} | {"code": code} if re.fullmatch("[45][0-9][0-9]", str(code)):
            return _refusal(int(code), json.dumps(body)[:ERROR_BYTES])
    return Trouble(MODEL_ERROR)


def choice(message: dict[str, Any], finish_reason: str) -> str | Trouble:
    content, refusal = text_of(message.get("content")), text_of(message.get("refusal"))
    if content is None:
        return Trouble(BAD_ANSWER)
    # Images come first, where no code block that was left open can hide them.
    text = (text_of(message.get("images")) or "") + without_thoughts(content)
    if not text.strip() and refusal and refusal.strip():
        return refusal
    if code := UNFINISHED.get(finish_reason):
        return Trouble(code, text=text if code == CUT_OFF else "")
    return text if text.strip() else Trouble(BAD_ANSWER if message.get("tool_calls") else EMPTY_ANSWER)


def text_of(content: Any) -> str | None:
    """None if it has no shape that we know. Parts of other types, such as `thinking`, are left out."""
    match content:
        case None | str():
            return content or ""
        case list():
            return "".join(text_of(part) or "" for part in content if not isinstance(part, list))
        case {"type": "text" | "output_text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case {"image_url": {"url": str(url)} | str(url)} if url.startswith("data:image/"):
            return f"\n{url}\n"
    return None
