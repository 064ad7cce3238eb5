"""The sender sees a turn's progress and files, decides its approvals, steers it and stops it."""

import uuid
from base64 import b64decode

import pytest

from outbox.db import clock
from outbox.models import Message
from raven_reliability.agents.openclaw import answers
from tests.agents.openclaw.stand_in import Refusal
from tests.agents.watching import drafts, sent_files
from tests.factories import TurnFactory
from tests.harness.files import store
from tests.harness.steps import deliver, fresh
from turns.models import RemoteCancel
from turns.operations.retry_and_cancel import cancel_turn


@pytest.fixture
def question(work):
    """Wait for the next question, and deliver it."""
    return lambda: work(lambda: [text for type, text in deliver() if type == "question"])[0]


def test_the_draft_shows_the_words_and_the_tool_of_its_own_session(gateway, begin, work):
    begin()
    gateway.tell("chat", state="delta", message={"content": [{"type": "text", "text": "It is"}]})
    gateway.tell("chat", "another session", state="delta", message={"content": "private"})
    gateway.tell("agent", stream="tool", data={"phase": "start", "name": "exec", "args": {"command": "secret"}})
    work(lambda: drafts() == [("It is", "exec")])
    gateway.tell("agent", stream="tool", data={"phase": "result", "name": "exec"})
    work(lambda: drafts() == [("It is", "")])


def test_each_answer_decides_its_own_request_and_no_other(gateway, begin, work, question):
    begin()
    foreign, first, second = gateway.ask("rm c", "another session"), gateway.ask("rm a"), gateway.ask("rm b")
    assert "```\nrm a\n```" in question()
    TurnFactory(text="1")
    assert "```\nrm b\n```" in question()
    assert [one["status"] for one in (first, second, foreign)] == ["allowed", "pending", "pending"]
    TurnFactory(text="deny")
    work(lambda: second["status"] == "denied")
    assert foreign["status"] == "pending"


def test_a_yes_for_a_request_that_a_restart_ended_allows_nothing(gateway, begin, work, question, settings):
    turn = begin()
    gateway.ask("rm a")
    question()
    gateway.down()
    TurnFactory(text="1")
    work(lambda: fresh(turn).answer_state == "taken")
    gateway.restart()
    gateway.resume()
    again = gateway.ask("rm a")
    work(lambda: fresh(turn).phase == "asking")
    assert again["status"] == "pending"
    assert ("notice", settings.NOTICES.approval_closed) in deliver()


def test_a_request_that_is_decided_elsewhere_is_withdrawn(gateway, begin, work, question):
    turn = begin()
    approval = gateway.ask("rm a")
    question()
    approval["status"] = "denied"
    work(lambda: fresh(turn).phase == "running")
    assert not gateway.called("approval.resolve")


@pytest.mark.parametrize(("command", "seconds"), [("rm a", 1), ("x" * 30_000, 1800)], ids=["unanswered", "too long"])
def test_a_request_that_gets_no_yes_is_denied_and_the_turn_goes_on(gateway, begin, work, command, seconds):
    turn = begin()
    approval = gateway.ask(command, seconds=seconds)
    work(lambda: approval["status"] == "denied")
    gateway.finish("I may not.")
    assert work(turn).reply == "I may not."


def test_a_further_message_steers_the_turn_and_every_answer_is_delivered(gateway, begin, work):
    turn = begin()
    more = TurnFactory(text="and this")
    work(lambda: gateway.session.inputs)
    gateway.say("One.")
    gateway.read_inputs()
    gateway.finish("Two.")
    assert (work(turn).reply, fresh(more).merged_into) == ("One.\n\nTwo.", turn.id)
    assert [(one["message"], one["queueMode"]) for one in gateway.called("chat.send")][1:] == [("and this", "steer")]


def test_a_message_that_the_agent_never_read_runs_next(gateway, begin, work):
    turn = begin()
    more = TurnFactory(text="and this")
    work(lambda: gateway.session.inputs)
    gateway.restart()
    gateway.resume()
    gateway.finish("One.")
    work(lambda: gateway.started == ["hello", "and this"])
    gateway.finish("Two.")
    assert (work(more).reply, fresh(turn).reply) == ("Two.", "One.")


def test_a_stop_ends_the_run_and_its_steering_before_the_next_turn_begins(gateway, begin, work):
    turn = begin()
    TurnFactory(text="and this")
    work(lambda: gateway.session.inputs)
    cancel_turn(turn.id, 1)
    after = begin("next")
    work(lambda: not RemoteCancel.objects.exists())
    assert (gateway.session.inputs, len(gateway.session.runs), gateway.started) == ([], 1, ["hello", "next"])
    gateway.finish("done")
    assert work(after).reply == "done"


def test_a_stop_waits_for_a_turn_that_the_gateway_has_yet_to_resume(gateway, begin, work):
    turn = begin()
    gateway.restart()
    cancel_turn(turn.id, 1)
    work(RemoteCancel.objects.filter(tries=2).exists)
    gateway.resume()
    work(lambda: RemoteCancel.objects.update(due_at=clock.now()) == 0)
    assert gateway.session.status == "killed"


def test_a_late_stop_leaves_the_next_turn_alone(gateway, begin, work):
    first = begin()
    gateway.finish("done")
    handle = work(first).handle
    begin("next")
    RemoteCancel.objects.create(turn_id=first.id, agent="assistant", handle=handle, due_at=clock.now())
    work(lambda: not RemoteCancel.objects.exists())
    assert (gateway.called("sessions.abort"), gateway.session.status) == ([], "running")


def test_files_go_in_as_far_as_the_gateway_takes_them(gateway, begin):
    files = [store(b"small", "a.png"), store(b"x" * 2000, "large.png"), store(b"y" * 2000, "b.txt")]
    begin(attachments=[{"id": file["id"]} for file in files])
    (sent,) = gateway.called("chat.send")
    passed = [(one["fileName"], one["mimeType"], b64decode(one["content"])) for one in sent["attachments"]]
    assert passed == [("a.png", "image/png", b"small"), ("b.txt", "text/plain", b"y" * 2000)]
    assert "large.png" in sent["message"]
    assert "could be passed on" in sent["message"]


def test_the_words_go_alone_if_their_files_are_refused(gateway, begin):
    def refuse(params, usual):
        raise Refusal("INVALID_REQUEST")

    gateway.front["chat.send"] = refuse
    begin(attachments=[{"id": store(b"small", "a.png")["id"]}])
    assert ["attachments" in params for params in gateway.called("chat.send")] == [True, False]


def test_only_files_that_the_gateway_has_published_for_the_session_are_fetched(gateway, begin, work):
    turn, file_id = begin(), uuid.uuid4()
    gateway.files[path := f"/api/chat/media/outgoing/{gateway.latest}/{file_id}/full"] = b"report"
    published = {"artifactId": f"artifact_managed_media_{file_id}", "label": "r.txt", "url": "/elsewhere"}
    gateway.finish(
        "Here.",
        {"type": "attachment", "attachment": published},
        {"type": "image", "alt": "link.png", "url": f"{gateway.url}/link.png"},
        {"type": "image", "alt": "local.png", "url": "/local.png", "artifactId": "../local.png"},
    )
    work(turn)
    assert (sent_files(), gateway.fetched) == ([("r.txt", b"report")], [path])
    shown = str(list(Message.objects.values_list("part", flat=True)))
    assert f"{gateway.url}/link.png" in shown
    assert "local.png (not_offered)" in shown


def test_a_file_that_the_gateway_never_gives_does_not_hold_back_the_words(gateway, begin, work, monkeypatch):
    monkeypatch.setattr(answers, "FILE_WAITS", (0, 0))
    turn, gateway.lacking = begin(), 503
    gateway.finish("Here.", {"type": "image", "alt": "a.png", "artifactId": f"artifact_managed_image_{uuid.uuid4()}"})
    assert work(turn).reply == "Here."
    assert "a.png (http_503)" in str(list(Message.objects.values_list("part", flat=True)))


def test_the_answer_is_read_only_once_the_gateway_has_added_its_files(gateway, begin, work):
    def wind_up(params, usual):
        if params["timeoutMs"]:
            gateway.session.rows[-1]["content"] = "Here, with its file."
        return usual()

    turn, gateway.front["agent.wait"] = begin(), wind_up
    gateway.finish("MEDIA:./r.txt")
    assert work(turn).reply == "Here, with its file."
