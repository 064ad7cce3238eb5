"""Files go to the official server as bytes, and come back as stored files."""

import os

import pytest
from aiohttp import web

from tests.agents.watching import sent_files
from tests.factories import TurnFactory
from tests.fakes.a2a import Agent
from tests.harness.files import store
from tests.harness.steps import deliver, fresh


@pytest.fixture
def remote(agent, work):
    with Agent() as remote:
        remote.use = lambda keys="": agent(f'url = "{remote.url}"\n{keys}', kind="a2a")
        remote.use()
        yield remote


def test_bytes_are_the_same_both_ways_and_a_url_stays_a_reference(remote, work):
    data, link = os.urandom(7 * 2**20 + 2), {"url": f"{remote.url}/never-opened"}
    quote = {"text": "see", "attachments": [store(b"quoted", "q.txt")]}
    turn = work(TurnFactory(attachments=[store(data, "big.bin"), store(b"", "empty.txt"), link], quotes=[quote]))
    assert sent_files() == [("q.txt", b"quoted"), ("big.bin", data), ("empty.txt", b"")]
    assert [link] in [message.part.get("attachments") for message in turn.delivery.messages.all()]


def test_a_file_that_went_with_a_question_is_not_sent_again(remote, work):
    turn = work(TurnFactory(text="chart"))
    deliver()
    TurnFactory(text="send")
    assert work(lambda: fresh(turn).reply) == "Sent."
    assert sent_files() == [("chart.png", bytes(range(256)) * 100)]


def test_files_that_do_not_fit_one_request_are_named(remote, work):
    remote.use("[files]\nmax_file_mib = 0.001")
    work(TurnFactory(text="hi", attachments=[store(b"a" * 600, "old.txt"), store(b"b" * 600, "new.txt")]))
    assert (remote.heard, sent_files()) == (["hi\n[Attachment: old.txt text/plain]"], [("new.txt", b"b" * 600)])


def test_a_server_that_refuses_the_bytes_gets_the_names(remote, work):
    async def front(call, request, forward):
        return web.Response(status=413) if "'raw'" in str(call) else None

    remote.front = front
    assert work(TurnFactory(text="hi", attachments=[store(b"a", "a.txt")])).state == "completed"
    assert remote.heard == ["hi\n[Attachment: a.txt text/plain]"]


def test_a_file_that_cannot_be_stored_is_named_and_long_data_stays_text(remote, work):
    async def front(call, request, forward):
        files = [{"raw": "?!", "filename": "bad.bin"}, {"raw": "A" * 200_000, "filename": "big.bin"}]
        parts = [{"data": {"raw": "B" * 9000}}, *files, {"raw": "-_-_\nQQ", "filename": "../x"}]
        return web.json_response({"result": {"message": {"parts": parts}}})

    remote.use("[files]\nmax_file_mib = 0.1")
    remote.front = front
    assert work(TurnFactory()).reply == f'{{"raw": "{"B" * 9000}"}}'
    assert sent_files() == [("x", b"\xfb\xff\xbfA")]
    text = deliver()[0][1]
    assert all(word in text for word in ("bad.bin", "unreadable", "big.bin", "too_large"))
