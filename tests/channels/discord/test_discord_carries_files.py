import os

import pytest
from aiohttp import web

from outbox.base.content import Attachment
from outbox.messages.queueing import announce
from outbox.models import Attempt
from tests.channels.discord.test_discord_converses import forward
from tests.fakes.discord_world import ATTACH
from tests.harness.files import content, store
from tests.harness.in_process import PAST
from tests.harness.steps import claim
from turns.models import Fetch
from turns.runners.base import Reply
from turns.runs.results import finish
from turns.runs.verbs import as_uploader

DATA = os.urandom(600_000)


def given(chat):
    """What the agent gets of the latest message."""
    (run,) = chat.run_until(lambda: (Fetch.objects.filter(tries__gt=0).update(due_at=PAST), claim())[1])
    return run.messages[0]


def reply_with(chat, *names):
    chat.say()
    files = tuple(Attachment(**store(DATA, name, uploader=as_uploader("assistant"))) for name in names)
    finish([(chat.claim().lease_id, Reply("Here", files))])
    assert chat.settle() == ["delivered"]
    assert not Attempt.objects.filter(outcome="blocked").exists()


def test_an_album_and_the_file_that_it_replies_to_are_one_run_though_their_addresses_expire(chat):
    earlier = chat.write(chat.general, "", attachments=[chat.file("log.txt", b"log")])
    chat.say(attachments=[chat.file(f"{number} ä.png", DATA, "image/png") for number in range(3)], reply_to=earlier)
    message = given(chat)
    files = [*message["attachments"], *message["quotes"][0]["attachments"]]
    assert [file["name"] for file in files] == ["0 ä.png", "1 ä.png", "2 ä.png", "log.txt"]
    assert list(map(content, files)) == [DATA, DATA, DATA, b"log"]


def test_a_forwarded_file_is_fetched_and_a_download_that_fails_is_made_again(chat):
    chat.host.faults = ["cut", "short", web.Response(status=503)]
    chat.say("", chat.direct(), **forward("", [chat.file("a.png", DATA)]))
    assert (content(given(chat)["quotes"][0]["attachments"][0]), chat.host.downloads) == (DATA, 4)


def test_a_file_on_another_host_is_not_opened_and_the_text_still_runs(chat):
    chat.files_url = chat.url.replace("127.0.0.1", "localhost")
    chat.say(attachments=[chat.file("a.png", DATA)])
    message = given(chat)
    assert (message["text"], message["attachments"][0]["missing"], chat.host.downloads) == (
        "hello",
        "not_on_discord",
        0,
    )


@pytest.mark.parametrize(("host", "missing", "downloads"), [("127.0.0.1", None, 2), ("localhost", "not_on_discord", 1)])
def test_a_redirect_is_followed_only_within_discord(chat, host, missing, downloads):
    file = chat.file("a.png", DATA)
    moved = file["url"].replace("127.0.0.1", host).replace("expired", "fresh")
    chat.host.faults = [web.Response(status=302, headers={"Location": moved})]
    chat.say(attachments=[file])
    assert (given(chat)["attachments"][0].get("missing"), chat.host.downloads) == (missing, downloads)


@pytest.mark.parametrize("faults", [["lost"], ["landed"], [None, "lost"], [None, "landed"]], ids=str)
def test_each_file_shows_once_after_the_text(chat, either_way, faults):
    chat.faults["post"] = [None, *faults]
    reply_with(chat, "图 1.png", "b.png")
    assert (chat.seen(), chat.shown_files(chat.general)) == (
        ["Here", "", ""],
        [("图 1.png", DATA, ""), ("b.png", DATA, "")],
    )


@pytest.mark.parametrize("code", ["too_large", "missing_permissions"])
def test_a_file_that_discord_refuses_is_named_and_holds_nothing(chat, code):
    if code == "too_large":
        chat.largest_file = 1000
    else:
        chat.permissions &= ~ATTACH
    reply_with(chat, "chart.png")
    assert chat.seen() == ["Here", f"I could not send the file chart.png ({code})."]


def test_a_proactive_message_carries_a_file(chat):
    announce("shop", chat.general, "key", "", (Attachment(**store(DATA, "chart.png")),), {})
    assert (chat.settle(), chat.shown_files(chat.general)) == (["delivered"], [("chart.png", DATA, "")])
