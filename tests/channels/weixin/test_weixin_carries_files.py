"""Files in and out, with a worker in this process."""

import asyncio
import os
from datetime import timedelta

import pytest
from aiohttp import web

from outbox.db import clock
from outbox.models import Attempt, Conversation, DeliveryRecord, Message
from raven_reliability.channels.weixin import cipher, media
from tests.fakes.weixin import PERSON, FakeWeixin, words
from tests.harness.files import content
from tests.harness.steps import claim

DATA = os.urandom(600_000)
PNG = b"\x89PNG" + DATA


@pytest.mark.parametrize("gives_urls", [True, False])
def test_each_kind_of_file_comes_back_unaltered(weixin, start, gives_urls):
    weixin.gives_urls = gives_urls
    files = [("image", None, PNG), ("video", None, DATA), ("file", "报告 1.pdf", DATA[:-1]), ("file", "empty", b"")]
    for number, (kind, name, data) in enumerate(files):
        weixin.write(f"p{number}", items=[weixin.item(kind, data, file_name=name)])
    weixin.write("p4", items=[weixin.item("voice", DATA)])
    start()(lambda: all(weixin.files[f"p{n}"] for n in range(5)))
    assert [weixin.files[f"p{n}"] for n in range(5)] == [[one] for one in (*files, ("file", "voice.silk", DATA))]


def test_an_album_and_its_caption_are_one_run(weixin, start):
    for number in b"123":
        weixin.write(PERSON, items=[weixin.item("image", PNG + bytes([number]))])
    weixin.write(PERSON, "Which is best?")
    (run,) = start("pull")(claim)
    assert (run.text.strip(), [content(file)[-1:] for file in run.attachments]) == (
        "Which is best?",
        [b"1", b"2", b"3"],
    )


def test_a_quoted_file_is_fetched_whole_although_tries_are_cut_short(weixin, start):
    weixin.host.faults = ["short", "cut"]
    weixin.write(PERSON, items=[words("What is it?", ref_msg={"message_item": weixin.item("file", DATA)})])
    (run,) = start("pull")(claim)
    assert (content(run.messages[0]["quotes"][0]["attachments"][0]), weixin.host.downloads) == (DATA, 3)


def test_a_picture_that_is_quoted_by_its_id_is_fetched_again(weixin, start):
    picture = weixin.write(PERSON, items=[weixin.item("image", PNG)])
    run_until = start()
    run_until(lambda: any(weixin.files.copy().values()))
    run_until = start("pull")
    weixin.write(PERSON, items=[words("And this?", ref_msg={"svr_id": str(picture)})])
    (run,) = run_until(claim)
    (file,) = run.messages[0]["quotes"][0]["attachments"]
    assert (file["name"], file["type"], content(file)) == ("image.png", "image/png", PNG)


@pytest.mark.parametrize("by_redirect", [False, True])
def test_an_address_on_another_host_is_never_opened(weixin, start, by_redirect):
    with FakeWeixin() as other:
        item = weixin.item("file", DATA, file_name="a.pdf")
        address = f"http://localhost:{other.port}/download?encrypted_query_param=x"
        if by_redirect:
            weixin.host.faults = [web.Response(status=302, headers={"Location": address})]
        else:
            item["file_item"]["media"] |= {"encrypt_query_param": "", "full_url": address}
        weixin.write(PERSON, items=[item])
        assert start("pull")(lambda: weixin.shown[PERSON]) == ["I could not get the file a.pdf (foreign_host)."]
        assert not other.calls


@pytest.mark.parametrize(
    ("call", "fault", "code"), [("upload", 413, "too_large"), ("getuploadurl", {"ret": -5}, "ret_-5")]
)
def test_a_file_that_weixin_refuses_is_named_and_holds_nothing(weixin, start, call, fault, code):
    weixin.faults[call] = [502, fault]
    weixin.write(PERSON, items=[weixin.item("file", b"data", file_name="a.txt")])
    assert start()(lambda: weixin.shown[PERSON]) == [f"I could not send the file a.txt ({code})."]
    assert not Attempt.objects.filter(outcome__in=["blocked", "unknown"]).exists()


@pytest.mark.parametrize(("stale", "uploads"), [(False, 1), (True, 3)])
def test_a_held_file_is_uploaded_again_only_if_it_has_waited_long(weixin, start, monkeypatch, stale, uploads):
    weixin.faults["sendmessage"] = [{"ret": -2}]
    weixin.write(PERSON, items=[weixin.item("file", DATA, file_name="a.bin")])
    run_until = start()
    run_until(Conversation.objects.filter(held_code="ret_-2").exists)
    if stale:
        later = media.time.time() + media.UPLOAD_LASTS_SECONDS
        monkeypatch.setattr(media, "time", type("Clock", (), {"time": lambda: later}))
        Message.objects.update(first_tried_at=clock.now() - timedelta(seconds=media.UPLOAD_LASTS_SECONDS))
        weixin.faults["upload"] = [502]
    weixin.write(PERSON, "go on")
    assert run_until(lambda: weixin.files[PERSON]) == [("file", "a.bin", DATA)]
    assert len(weixin.calls["upload"]) == uploads


def test_an_unconfirmed_picture_comes_again_as_a_file_whose_name_is_marked(weixin, start):
    weixin.faults["sendmessage"] = ["lost"]
    weixin.write(PERSON, items=[weixin.item("image", PNG)])
    start()(DeliveryRecord.objects.filter(state="delivered").exists)
    assert weixin.files[PERSON] == [("image", None, PNG), ("file", "(Possible repeat) image.png", PNG)]


def test_each_piece_passes_through_the_cipher_before_the_next_is_read():
    key, passed = os.urandom(16), bytearray()

    async def pieces():
        for start in range(0, len(DATA), 1001):
            assert start - len(passed) <= 2 * cipher.BLOCK
            yield DATA[start : start + 1001]

    async def there_and_back():
        async for piece in cipher.decrypt(cipher.encrypt(pieces(), key), key):
            passed.extend(piece)

    asyncio.run(there_and_back())
    assert passed == DATA
