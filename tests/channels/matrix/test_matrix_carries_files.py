"""Files in and out, through a real Synapse."""

import os

import pytest

from outbox.base.content import Attachment
from outbox.models import Attempt
from raven_reliability.channels.matrix import notifying
from tests.harness.files import content, store
from tests.harness.matrix_rig import Rig, error
from tests.harness.steps import claim
from tests.harness.synapse import LARGEST_UPLOAD
from turns.runners.base import Reply
from turns.runs.results import finish
from turns.runs.verbs import as_uploader

DATA = os.urandom(600_000)
AT_ONCE = "merge_within_seconds = 0\nplaceholder_after_seconds = 600\n"


@pytest.fixture
def rig(transactional_db, synapse, configure):
    with Rig(synapse, configure) as rig:
        yield rig


def test_a_file_comes_back_once_in_its_thread_and_notifies_its_asker_once(rig):
    room = rig.person.room_with(rig.bot, rig.server.register("ben"))
    rig.start(extra=AT_ONCE)
    rig.fail("/upload", error(502), applied=True)
    rig.fail('"m.image"', error(502), applied=True)
    asked = rig.person.share(room, "für 报告.png", DATA, extra={"body": f"{rig.bot.id}: look"})
    rig.settle()
    text, file = (event["content"] for event in rig.person.events(room, rig.bot))
    assert (text["body"], file["msgtype"], file["m.relates_to"]["event_id"]) == ("look", "m.image", asked)
    assert rig.person.files(room, rig.bot) == [("für 报告.png", DATA, "")]
    assert (rig.person.notifications(room), rig.faults) == ((1, 1), [])


def test_a_replied_to_file_is_fetched_but_an_encrypted_one_and_a_link_are_not(rig):
    room = rig.person.room_with(rig.bot)
    earlier = rig.person.share(room, "a.png", DATA)
    rig.start(agent='kind = "pull"', extra=AT_ONCE)
    encrypted = {"msgtype": "m.file", "file": {"url": rig.person.upload(b"noise"), "v": "v2"}}
    rig.person.say(room, "secret.pdf", encrypted | {"m.relates_to": {"m.in_reply_to": {"event_id": earlier}}})
    (run,) = rig.until(claim)
    assert content(run.messages[0]["quotes"][0]["attachments"][0]) == DATA
    assert run.messages[0]["attachments"][0]["missing"] == "encrypted"
    assert rig.until(lambda: rig.seen(room)) == ["I could not get the file secret.pdf (encrypted)."]
    links = (f"{rig.url}/a.png", "mxc://../config", "mxc://localhost/../../config", "mxc://localhost/a?b")
    assert not any(map(rig.configure().can_fetch, links))


@pytest.mark.parametrize("code", ["too_large", "http_404"])
def test_a_file_that_the_homeserver_refuses_is_named_and_holds_nothing(rig, code):
    room = rig.person.room_with(rig.bot)
    rig.start(agent='kind = "pull"', extra=AT_ONCE).fail("/upload", error(404))
    rig.person.say(room, "go")
    file = store(bytes(LARGEST_UPLOAD + (code == "too_large")), "a.zip", uploader=as_uploader("assistant"))
    finish([(rig.until(claim)[0].lease_id, Reply("Here", (Attachment(**file),)))])
    rig.settle()
    assert rig.seen(room) == ["Here", f"I could not send the file a.zip ({code})."]
    assert rig.person.notifications(room)[0] == 1
    assert not Attempt.objects.filter(outcome="blocked").exists()


def test_a_bot_that_answers_every_file_with_a_file_runs_out_of_things_to_answer(rig, monkeypatch):
    monkeypatch.setattr(notifying, "MOST_ROUNDS", 2)
    room = rig.person.room_with(rig.bot)
    rig.start(extra=AT_ONCE)
    for rounds in range(1, 6):
        rig.person.share(room, "a.txt", b"beep", "text/plain")
        rig.until(lambda rounds=rounds: len(rig.seen(room)) == rounds)
    assert [one["content"]["msgtype"] for one in rig.person.events(room, rig.bot)] == ["m.file"] * 4 + ["m.notice"]
    assert rig.seen(room)[-1] == "I could not send the file a.txt (too_many_rounds)."
