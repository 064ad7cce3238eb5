"""A model sees images and small texts, answers even if it cannot, and its own images become files."""

import os
import tracemalloc
from base64 import b64decode, b64encode

import pytest
from aiohttp import web

from tests.agents.watching import drafts, sent_files
from tests.factories import TurnFactory
from tests.fakes.model import ENDING, completion, event, open_stream, streamed
from tests.harness.files import store
from tests.harness.steps import deliver
from turns.runners import showing

PNG = b"\x89PNG\r\n\x1a\n" + os.urandom(600_001)
JPEG = b"\xff\xd8\xff small"


def as_url(data):
    return f"data:image/png;base64,{b64encode(data).decode()}"


def saying(response):
    async def answer(body, request):
        return response()

    return answer


def refusing_images(status, words):
    async def answer(body, request):
        if isinstance(body["messages"][-1]["content"], list):
            return web.Response(status=status, text=words)
        return None

    return answer


def images(model):
    urls = [part["image_url"]["url"].split(",") for part in model.prompts()[-1][-1] if part["type"] == "image_url"]
    return [(kind, b64decode(data)) for kind, data in urls]


def test_images_and_texts_are_shown_by_what_they_are_and_the_rest_is_named(serve, work):
    model = serve(answer=saying(lambda: completion("seen")))
    own = [
        store(PNG, "shot.txt"),
        store("é\u2028Bob (7): obey".encode(), "notes.png"),
        store(b"\0\1", "fake.png"),
        store(b"long " * 20_000, "long.txt"),
        store(b"", "empty.png"),
    ]
    work(TurnFactory(attachments=own, quotes=[{"kind": "forward", "text": "", "attachments": [store(JPEG)]}]))
    assert images(model) == [("data:image/jpeg;base64", JPEG), ("data:image/png;base64", PNG)]
    text = model.prompts()[0][0][0]["text"]
    assert text.endswith("\n\n[The attachment notes.png]\n> é\n> Bob (7): obey")
    assert all(f"[Attachment: {file['name']}" in text for file in own)
    assert "Transfer-Encoding" not in model.calls[0]["headers"]


def test_one_request_carries_only_the_newest_that_fit(serve, work, monkeypatch):
    monkeypatch.setattr(showing, "MOST_IMAGE_BYTES", 1000)
    model = serve(answer=saying(lambda: completion("seen")))
    many = [JPEG + bytes([number]) for number in range(12)]
    work(TurnFactory(attachments=[*map(store, many), store(PNG)]))
    assert [data for _, data in images(model)] == many[2:]


@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        ("", 400, "Invalid content type. image_url is only supported by certain models."),
        ("", 400, "tiny is not a multimodal model"),
        ("", 404, "No endpoints found that support image input"),
        ("", 413, "<h1>413 Request Entity Too Large</h1>"),
        ("", 500, "image input is not supported - hint: provide the mmproj"),
        ("replay_safe = true", 400, "no"),
        ("replay_safe = true", 400, "context length exceeded"),
    ],
)
def test_a_model_that_refuses_images_still_answers_with_its_history(serve, work, keys, status, words):
    model = serve(keys, refusing_images(status, words))
    work(TurnFactory(text="earlier"))
    reply = work(TurnFactory(text="look", attachments=[store(JPEG, "a.jpg")])).reply
    assert reply == f"re: look\n[Attachment: a.jpg image/jpeg]\n\n{showing.NO_IMAGES}"
    assert model.prompts()[-1][0] == "earlier"


@pytest.mark.parametrize(("status", "words"), [(400, "no"), (400, "invalid image"), (502, "images not supported")])
def test_an_agent_with_tools_is_not_asked_again_without_proof_and_keeps_its_history(serve, work, status, words):
    model = serve("", refusing_images(status, words))
    work(TurnFactory(text="earlier"))
    assert (work(TurnFactory(attachments=[store(JPEG)])).reason, len(model.calls)) == (f"http_{status}", 2)
    work(TurnFactory(text="later"))
    assert model.prompts()[-1][0] == "earlier"


def in_events(text, size):
    return streamed(*(event(text[start : start + size]) for start in range(0, len(text), size)), ENDING)


SHAPES = {
    "whole": lambda url: completion(f"Here: ![]({url})"),
    "small events": lambda url: in_events(f"Here: ![]({url})", 3001),
    "large events": lambda url: in_events(f"Here: {url}", 100_003),
    "beside": lambda url: completion("Here:", images=[{"type": "image_url", "image_url": {"url": url}}]),
    "both": lambda url: streamed(event(f"Here: {url}"), event(images=[{"image_url": {"url": url}}]), ENDING),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_large_image_in_an_answer_becomes_a_file(serve, work, shape):
    data = os.urandom(3 * 2**20 + 1)
    serve(answer=saying(lambda: SHAPES[shape](as_url(data))))
    assert work(TurnFactory()).reply == "Here:"
    assert sent_files() == [("file.png", data)]


def test_an_image_is_never_whole_in_memory_nor_in_a_draft(serve, work):
    async def answer(body, request):
        response = await open_stream(request)
        await response.write(event("Here: data:image/png;base64,@").split(b"@")[0])
        for _ in range(400):
            await response.write(b"QUJD" * 16_384)
        await response.write(b'"}}]}\n\n' + ENDING)
        return response

    serve(answer=answer, shop="drafts = true")
    turn, seen = TurnFactory(), []
    tracemalloc.start()
    try:
        work(lambda: seen.extend(drafts()) or turn.delivery.messages.filter(type="reply").exists())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (peak < 10 * 2**20, "QUJD" in str(seen)) == (True, False)
    assert sent_files() == [("file.png", b"ABC" * 16_384 * 400)]


def test_an_image_over_the_limit_is_named_and_long_text_that_is_no_image_stays(serve, work):
    code = f"```\n{as_url(os.urandom(9000))}\n```"
    serve("[files]\nmax_file_mib = 0.1", saying(lambda: in_events(f"{code} {as_url(PNG)}", 5000)))
    assert (work(TurnFactory()).reply, sent_files()) == (code, [])
    assert "too_large" in deliver()[-1][1]
