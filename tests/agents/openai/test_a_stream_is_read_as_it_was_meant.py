"""However a server shapes and cuts its stream, only a finished answer counts, and no thought is shown."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import ClientPayloadError

from raven_reliability.agents.openai import stream
from tests.fakes.model import DONE, ENDING, event
from turns.runners.spool import Spool
from turns.runners.verbs import MAX_DRAFT_LENGTH
from turns.runners.words import Words

HI, STOP = event("Hi"), event(finish_reason="stop")
WHOLE = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}


def data(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def read(chunks, hear=lambda _: None, then=None, content_type="text/event-stream"):
    async def iter_any():
        for chunk in chunks:
            yield chunk
        if then:
            await then()

    response = SimpleNamespace(content=SimpleNamespace(iter_any=iter_any), content_type=content_type)
    with Spool() as spool:
        answer = asyncio.run(stream.read_answer(response, hear, spool))
    return answer if isinstance(answer, str) else f"<{answer.code}>{answer.text}"


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        (HI + event(" you") + ENDING, "Hi you"),
        (HI + STOP, "Hi"),
        (HI + DONE.strip(), "Hi"),
        ((b": alive\n\n" + HI + b"event: ping\ndata: .\n\ndata:\n\n" + ENDING).replace(b"\n", b"\r\n"), "Hi"),
        (HI.replace(b"data: ", b"id: 1\ndata:").replace(b"[", b"\ndata: [") + ENDING, "Hi"),
        (data({"choices": []}) + event(role="assistant") + HI + data({"tool": "ls", "error": None}) + ENDING, "Hi"),
        (event("XX").replace(b"XX", "明\u2028天".encode()) + event("\ud83d") + event("\ude00") + DONE, "明\u2028天😀"),
        (event(reasoning_content="private") + event([{"type": "text", "text": "Hi"}]) + ENDING, "Hi"),
        (event(refusal="I can") + event(refusal="not.") + ENDING, "I cannot."),
        (event(None, "tool_calls", tool_calls=[{}]) + HI + ENDING, "Hi"),
        (data(WHOLE), "Hi"),
        (HI + data(WHOLE) + DONE, "Hi"),
        (b"\n\n" + json.dumps(WHOLE, indent=1).encode(), "Hi"),
        (b"", "<connection_lost>"),
        (HI, "<connection_lost>"),
        (event("Hi", ""), "<connection_lost>"),
        (HI + STOP[:-9], "<connection_lost>"),
        (HI + STOP + event(" and"), "<connection_lost>"),
        (HI + event(finish_reason="length") + DONE, "<cut_off_by_length>Hi"),
        (HI + event(finish_reason="content_filter") + DONE, "<cut_off_by_content_filter>"),
        (HI + event("private", "error") + DONE, "<model_error>"),
        (HI + data({"error": {"message": "private"}}) + ENDING, "<model_error>"),
        (HI + STOP + data({"error": "private"}) + DONE, "<model_error>"),
        (HI + b"event: error\ndata: private\n\n" + DONE, "<model_error>"),
        (HI + b'{"error": "private"}\n' + DONE, "<model_error>"),
        (HI + data({"error": {"code": "429"}, "choices": [{"delta": {}}]}) + DONE, "<http_429>"),
        (HI + data({"object": "error", "code": 500}) + DONE, "<http_500>"),
        (b'error: {"code": 400, "message": "exceeds the context size"}\n\n' + DONE, "<context_too_long>"),
        (HI + b"data: {private\n\n" + ENDING, "<bad_answer>"),
        (event(7) + ENDING, "<bad_answer>"),
        (event(tool_calls=[{}]) + ENDING, "<bad_answer>"),
        (event("<think>private") + ENDING, "<empty_answer>"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stream_means_the_same_wherever_it_is_cut(body, answer):
    words = Words()
    assert read([body]) == read([body[at : at + 1] for at in range(len(body))], words.add) == answer
    assert "private" not in words.read()


def test_a_stream_is_known_without_its_content_type():
    assert read([HI, ENDING], content_type="text/plain") == "Hi"


def test_a_connection_that_breaks_or_hangs_spoils_only_an_unfinished_answer(monkeypatch):
    async def breaks():
        raise ClientPayloadError

    monkeypatch.setattr(stream, "CLOSING_SECONDS", 0)
    assert read([HI], then=breaks) == "<connection_lost>"
    assert read([HI, STOP], then=breaks) == read([HI, STOP], then=lambda: asyncio.sleep(600)) == "Hi"


@pytest.mark.parametrize("text", ["so far, " * 2**13, "x" * 2**16], ids=["words", "base64"])
@pytest.mark.parametrize("wrap", [str.encode, lambda text: f"data: {text}\n".encode(), event], ids="abc")
def test_a_line_an_event_or_an_answer_without_end_is_given_up(text, wrap, configure):
    configure("[files]\nmax_file_mib = 1")
    chunks = iter([HI, *[more := wrap(text)] * 3000])
    assert (read(chunks), next(chunks)) == ("<answer_too_large>", more)


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        (" \n<think>a < b </thin</think>\n\nYes <think>.", "Yes <think>."),
        ("<think></think> <think>hm</think><b>", "<b>"),
        ("<thing>", "<thing>"),
        ("<think>hm", ""),
    ],
)
def test_no_draft_shows_a_thought_or_half_a_tag(content, answer):
    for size in range(1, len(content) + 1):
        words = Words()
        for at in range(0, len(content), size):
            words.add(content[at : at + size])
            assert answer.startswith(words.read())
        assert words.read() == answer


def test_the_draft_of_a_long_answer_is_its_end():
    words = Words()
    for piece in ("x" * MAX_DRAFT_LENGTH, "y", "z"):
        words.add(piece)
        draft = words.read()
    assert draft == "…" + "x" * (MAX_DRAFT_LENGTH - 3) + "yz"
