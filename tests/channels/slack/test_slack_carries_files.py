"""Files in and out, with a worker in this process."""

import os

import pytest
from aiohttp import web

from outbox.base.content import Attachment
from outbox.messages.queueing import announce
from outbox.models import Attempt, Channel
from raven_reliability.channels import transfers
from raven_reliability.channels.slack import uploading
from raven_reliability.channels.slack.downloading import is_slacks
from tests.channels.slack.team import MENTION
from tests.fakes.server import FakeServer
from tests.fakes.slack import login_page
from tests.harness.files import content, store
from tests.harness.in_process import PAST
from tests.harness.steps import claim
from turns.models import Fetch
from turns.runners.base import Question, Reply
from turns.runs.results import finish
from turns.runs.verbs import as_uploader

DATA = os.urandom(600_000)
BEGIN, SHARE = "files.getUploadURLExternal", "files.completeUploadExternal"


class Elsewhere(FakeServer):
    def __init__(self):
        super().__init__()
        self.tokens = []

    async def handle(self, request):
        self.tokens.append(request.headers.get("Authorization"))
        return web.Response(body=DATA)


def hear(chat, **fields):
    """What the agent gets of a message."""
    chat.write(**fields)
    (run,) = chat.run_until(lambda: (Fetch.objects.filter(tries__gt=0).update(due_at=PAST), claim())[1])
    return run.messages[0]


def reply_with(chat, data=DATA):
    asked = chat.write()
    finish(
        [
            (
                chat.claim().lease_id,
                Reply("Here", (Attachment(**store(data, "chart.png", uploader=as_uploader("assistant"))),)),
            )
        ]
    )
    assert chat.settle() == ["delivered"]
    assert not Attempt.objects.filter(outcome="blocked").exists()
    return asked


def test_a_shared_file_a_stub_a_forwarded_file_and_real_html_are_stored(chat):
    page, stub = b"<!DOCTYPE html><p>A report", chat.file("far.pdf", b"far", "application/pdf")
    files = [chat.file("a b.png", DATA, "image/png"), {"id": stub["id"], "file_access": "check_file_info"}]
    forward = {"is_share": True, "files": [chat.file("report.html", page, "text/html")]}
    message = hear(chat, files=files, attachments=[forward])
    got = [*message["attachments"], *message["quotes"][0]["attachments"]]
    assert [(one["name"], one["type"]) for one in got] == [
        ("a b.png", "image/png"),
        ("far.pdf", "application/pdf"),
        ("report.html", "text/html"),
    ]
    assert list(map(content, got)) == [DATA, b"far", page]
    assert got[0]["url"] == files[0]["url_private"]


@pytest.mark.parametrize("type", ["image/png", "text/html"])
def test_the_login_page_is_no_file(chat, type):
    chat.host.faults = [login_page()]
    assert hear(chat, files=[chat.file("a", DATA, type)])["attachments"][0]["missing"] == "login_page"


def test_a_download_that_is_cut_short_or_fails_is_made_again(chat):
    chat.host.faults = ["cut", "short", web.Response(status=503)]
    assert content(hear(chat, files=[chat.file("a.png", DATA)])["attachments"][0]) == DATA
    assert chat.host.downloads == 4


def test_the_token_does_not_follow_a_redirect_to_another_host(chat):
    with Elsewhere() as elsewhere:
        chat.host.faults = [web.Response(status=302, headers={"Location": elsewhere.url})]
        assert content(hear(chat, files=[chat.file("a.png", DATA)])["attachments"][0]) == DATA
    assert elsewhere.tokens == [None]


def test_no_address_that_a_sender_names_is_opened_even_on_slack(chat):
    private = chat.file("private.png", DATA)["url_private"]
    with Elsewhere() as elsewhere:
        foreign = chat.file("b", b"b")
        foreign["url_private"] = private.replace(chat.url, elsewhere.url)
        files = [foreign, {"id": foreign["id"]}, {"is_external": True, "url_private": private}]
        images = [{"image_url": url} for url in (private, elsewhere.url)]
        message = hear(chat, files=files, blocks=[{"type": "image"} | one for one in images], attachments=images)
    assert [one.get("id") for one in message["attachments"]] == [None] * 7
    assert (elsewhere.tokens, chat.host.downloads) == ([], 0)


def test_only_slacks_file_host_is_slacks():
    hosts = ["https://files.slack.com", "http://files.slack.com", "https://files.slack.com.example"]
    hosts += ["https://files.slack.com@example.org", "https://files.slack.com:8443"]
    assert [one for one in hosts if is_slacks(f"{one}/files-pri/T1-F1/a", "https://slack.com/api/")] == hosts[:1]


def test_without_the_scope_to_read_files_the_text_still_runs(chat):
    chat.scopes.remove("files:read")
    message = hear(chat, text=f"{MENTION} look", files=[chat.file("a.png", DATA)])
    assert (message["text"], message["attachments"][0]["missing"]) == ("look", "missing_scope")
    chat.run_until(lambda: chat.shown("C1") == ["I could not get the file a.png (missing_scope)."])


@pytest.mark.parametrize(
    ("call", "fault"),
    [(BEGIN, None), (BEGIN, "landed"), ("upload", 503), (SHARE, "lost"), (SHARE, "landed"), (SHARE, "file_not_found")],
)
def test_a_file_shows_once_in_the_thread_after_the_text(chat, call, fault):
    chat.faults[call] = [fault]
    asked = reply_with(chat)
    assert (chat.shown("C1"), chat.shown_files("C1")) == (["Here", ""], [("chart.png", DATA, "")])
    assert chat.messages["C1"][-1]["thread_ts"] == asked["ts"]


def test_a_share_that_is_slow_to_show_is_not_repeated(chat):
    chat.faults |= {SHARE: ["landed"], "files.info": ["file_not_found"]}
    reply_with(chat)
    assert (len(chat.called(SHARE)), chat.shown_files("C1")) == (2, [("chart.png", DATA, "")])


def test_a_question_waits_until_its_file_shows(chat, monkeypatch):
    monkeypatch.setattr(uploading, "ASK_EVERY_SECONDS", 0)
    answers = [{"file": {}}] * 2
    monkeypatch.setattr(chat, "_files_info", lambda file: answers.pop() if answers else {"file": chat.files[file]})
    chat.write()
    finish(
        [
            (
                chat.claim().lease_id,
                Question("This one?", attachments=(Attachment(**store(DATA, uploader=as_uploader("assistant"))),)),
            )
        ]
    )
    shown = chat.run_until(lambda: chat.shown("C1")[1:])
    methods = [method for method, _ in chat.requests if method in ("files.info", "chat.postMessage")]
    assert (shown, methods) == (["This one?"], ["files.info"] * 3 + ["chat.postMessage"])


def test_where_it_cannot_be_checked_a_repeat_is_marked(chat):
    chat.scopes.remove("files:read")
    chat.faults[SHARE] = ["landed"]
    reply_with(chat)
    assert chat.shown_files("C1") == [("chart.png", DATA, ""), ("chart.png", DATA, "(Possible repeat)")]


@pytest.mark.parametrize(
    ("call", "fault", "code"),
    [
        (BEGIN, "missing_scope", "missing_scope"),
        (BEGIN, "file_uploads_disabled", "file_uploads_disabled"),
        ("upload", 413, "too_large"),
        ("upload", 403, "http_403"),
        (SHARE, "no_permission", "no_permission"),
        (BEGIN, None, "empty"),
    ],
)
def test_a_file_that_slack_refuses_is_named_and_holds_nothing(chat, call, fault, code):
    chat.faults[call] = [fault]
    reply_with(chat, DATA if fault else b"")
    assert chat.shown("C1") == ["Here", f"I could not send the file chart.png ({code})."]


def test_a_file_host_that_stays_out_of_reach_costs_only_the_file(chat, monkeypatch):
    monkeypatch.setattr(transfers, "PATIENCE_SECONDS", -1000)
    with Elsewhere() as gone:
        chat.files_url = gone.url
    reply_with(chat)
    assert chat.shown("C1") == ["Here", "I could not send the file chart.png (unreachable)."]


def test_a_refused_token_costs_no_file(chat):
    chat.run_until(Channel.objects.exclude(cursor=None).exists)
    chat.faults |= {BEGIN: ["invalid_auth"], "auth.test": ["invalid_auth"]}
    announce("shop", "C1", "key", "", (Attachment(**store(DATA, "chart.png")),), {})
    assert (chat.settle(), chat.shown_files("C1")) == (["delivered"], [("chart.png", DATA, "")])
    assert Attempt.objects.filter(outcome="blocked").exists()
