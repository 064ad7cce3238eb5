"""Each test starts one service, and shows several promises, each in a conversation of its own."""

import pytest

from raven_reliability.work.acp.jobs import HISTORY_LOST, TOO_LATE
from raven_reliability.work.acp.pool import SET_ASIDE
from tests.agents.pull.conftest import config
from tests.harness.service import TOKEN
from tests.harness.waiting import until
from turns.notices import Notices

NOTICES = Notices()


def test_a_conversation_outlives_work_and_its_history_is_never_replayed(acp):
    for manner, reopened in [("hermes", "load"), ("raven", "resume"), ("openclaw", "load"), ("late", "load")]:
        acp.work(manner)
        assert acp.reply(manner, "one") == "one"
        acp.stop()
        acp.work(manner)
        acp.reply(manner, "two")
        assert acp.events()[-1] == reopened
        acp.say(manner, "/new")
        acp.reply(manner, "three")
        acp.stop()
        assert acp.seen(manner, "reply") == ["one", "one / two", "three"]

    for session in acp.folder.glob("*.session"):
        session.unlink()
    for manner, conversation in [("hermes", "hermes"), ("raven", "raven"), ("bare", "late")]:
        acp.work(manner)
        acp.reply(conversation, "four")
        acp.stop()
        assert acp.seen(conversation, "reply")[3:] == [HISTORY_LOST, "four"]


def test_a_prompt_streams_asks_carries_files_and_outlives_the_service(acp):
    acp.work("raven")
    running = acp.say("run", "say Looking.\ntool build\nsay Built.")
    until(lambda: any("Running build" in str(call) and "Looking." in str(call) for call in acp.receiver.calls))
    asking = acp.say("ask", "say First this.\npermit rm ``` \u202e\npermit ls\nsay Done.")
    assert acp.sees("ask", "rm").startswith(f"{NOTICES.approval}\n\n````\nShell\ncommand: rm ``` \\u202e\n````")
    acp.service.kill()
    acp.open("build")
    acp.service.start()
    acp.say("ask", "1")
    acp.sees("ask", "command: ls")
    acp.say("ask", "deny")
    assert (acp.ending(running), acp.ending(asking)) == (None, None)
    assert acp.seen("run") == ["Looking.\n\nBuilt."]
    assert acp.seen("ask", "reply", "notice") == ["First this.", "Done."]
    assert acp.events("allow") + acp.events("reject") == ["allow_once rm ``` \u202e", "reject_once ls"]

    for conversation, script, answer, got in [("pick", "ask tea coffee", "2", "coffee"), ("free", "ask", "gin", "gin")]:
        acp.say(conversation, script)
        acp.sees(conversation, "Which?")
        acp.say(conversation, answer)
        acp.sees(conversation, f"Got {got}.")

    assert (acp.ending(acp.say("fails", "fail")), acp.seen("fails", "reply")) == ("agent_error", [])

    def upload(name, type, data):
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": type}
        return {"id": acp.service.request("POST", f"/api/v1/files?name={name}", data, headers).json()["id"]}

    sent = [upload("a.png", "image/png", b"\x89PNG\r\n\x1a\n"), upload("b%20c.csv", "text/csv", b"1,2")]
    reply = acp.reply("files", "blocks\nlink ../../../config.toml", attachments=sent)
    stored = acp.service.rows("SELECT name, size FROM outbox_storedfile")
    assert sorted(stored) == [("a.png", 8), ("b c.csv", 3), ("b c.csv", 3), ("image.png", 8)]
    assert reply.startswith("text image resource_link")
    acp.sees("files", "config.toml (outside_its_folder)")
    assert "private" not in acp.worker.log.read_text() + str(acp.receiver.calls)


def test_a_grant_reaches_only_the_request_that_was_shown(acp):
    acp.work("openclaw")
    turn = acp.say("gone", "impatient first\npermit second\nsay Done.")
    acp.sees("gone", "command: first")
    acp.open("bored")
    acp.happens("gave up")
    acp.say("gone", "Allow once")
    acp.sees("gone", "command: second")
    acp.say("gone", "Deny")
    acp.ending(turn)
    assert acp.seen("gone", "reply") == [TOO_LATE, "Done."]

    acp.reply("lasting", "forever third\nsay Done.")
    assert acp.seen("lasting") == [NOTICES.approval_denied, "Done."]

    acp.reply("unasked", "afterwards night\nsay Later.")
    acp.open("night")
    acp.sees("unasked", NOTICES.approval_denied)

    turn = acp.say("killed", "permit fourth")
    acp.sees("killed", "command: fourth")
    acp.worker.kill()
    until(lambda: not acp.living(), what="the agent to die with work")
    acp.work("openclaw", "--answer-seconds", "2")
    acp.say("killed", "Allow once")
    assert (acp.ending(turn), acp.seen("killed", "reply")) == ("session_gone", [TOO_LATE])
    acp.reply("killed", "say Not stuck.")
    assert acp.seen("killed", "reply")[1:] == [HISTORY_LOST, "Not stuck."]

    assert acp.reply("silent", "permit fifth\nsay Done.") == "Done."
    assert (acp.events("allow"), acp.events("reject")[-1]) == ([], "reject_once fifth")


@pytest.mark.parametrize(("manner", "processes"), [("hermes", 3), ("raven", 1)])
def test_a_stop_ends_its_prompt_alone_and_the_conversation_goes_on(acp, manner, processes):
    acp.work(manner)
    other = acp.say("other", "tool slow\nsay Unharmed.")
    acp.say("c", "tool write")
    acp.happens("waiting", times=2)
    acp.say("c", "/stop")
    acp.happens("cancelled")
    acp.open("write")
    acp.say("c", "permit this")
    acp.sees("c", "command: this")
    acp.say("c", "/stop")
    acp.happens("cancelled", times=2)
    assert acp.reply("c", "next") == "tool write / permit this / next"
    acp.open("slow")
    acp.ending(other)
    assert (acp.seen("other"), acp.events("ran"), acp.events("allow")) == (["Unharmed."], ["ran slow"], [])
    assert len(acp.events("started")) == processes
    until(lambda: len(acp.living()) == 1, what="the retired processes to end")


def test_an_agent_that_ignores_a_stop_is_ended(acp):
    acp.work("bare")
    acp.say("c", "tool write")
    acp.happens("waiting write")
    (deaf,) = acp.living()
    acp.say("c", "/stop")
    until(lambda: deaf not in acp.living(), what="the agent to be ended")
    assert acp.reply("c", "say Back.") == "Back."


def test_a_correction_is_read_once_or_runs_next(acp):
    for number, (manner, late) in enumerate([("hermes", "wait hermes-end / later"), ("raven", "Also: later")]):
        acp.work(manner)
        acp.say(manner, f"tool {manner}-tool\nwait {manner}-end")
        acp.happens(f"waiting {manner}-tool")
        acp.say(manner, "blue")
        acp.happens("steered", times=2 * number + 1)
        acp.open(f"{manner}-tool")
        acp.happens(f"waiting {manner}-end")
        acp.say(manner, "later")
        acp.happens("steered", times=2 * number + 2)
        acp.open(f"{manner}-end")
        acp.sees(manner, "later")
        acp.stop()
        assert acp.seen(manner) == ["Read blue.", late]


def test_reminders_arrive_through_restarts_or_their_loss_is_told(acp):
    acp.work("raven", "--max-sessions", "3")
    for conversation, channel in [("oldest", "shop"), ("tea", "shop"), ("lunch", "closed")]:
        acp.reply(conversation, f"remind {conversation}\nsay Set.", channel=channel)
    acp.reply("chatter", "hello")
    acp.happens("close")
    assert acp.seen("oldest") == ["Set."]
    acp.reply("bed", "remind bed\nsay Set.")
    acp.sees("oldest", SET_ASIDE)
    acp.stop()

    acp.work("raven")
    acp.open("tea")
    acp.open("lunch")
    acp.sees("tea", "Time for tea.")
    until(lambda: "acp.proactive_refused" in acp.worker.log.read_text())
    acp.reply("lunch", "say Hello.", channel="closed")
    assert acp.seen("lunch") == ["Set.", "Time for lunch.", "Hello."]

    acp.living()[0].kill()
    acp.happens("started", times=3)
    acp.service.kill()
    acp.happens("resume", times=6)
    acp.open("bed")
    until(lambda: any("Time for bed" in path.read_text() for path in acp.service.home.glob("acp/*/*.json")))
    acp.stop()
    acp.service.start()
    acp.work("raven")
    acp.sees("bed", "Time for bed.")
    assert (acp.seen("tea"), acp.seen("bed")) == (["Set.", "Time for tea."], ["Set.", "Time for bed."])


def test_the_sender_hears_the_truth_and_no_process_is_left(acp):
    acp.work("hermes", "--max-sessions", "1")
    endings = {
        "say Half an ans\ndie": "agent_exited",
        "fail": "agent_error",
        "say Cut\nend max_tokens": "cut_off_by_length",
        "end refusal": "agent_refused",
        "end end_turn": "empty_answer",
    }
    assert {script: acp.ending(acp.say("c", script)) for script in endings} == endings
    assert acp.seen("c", "reply") == ["Cut"]

    started = len(acp.events("started"))
    acp.reply("d", "one")
    acp.happens("started", times=started + 1)  # it cannot close a session, so it is replaced
    assert acp.reply("d", "two") == "one / two"

    second = acp.service.command("work", "--agent", "assistant", "--acp", "--", "cat")
    assert (second.returncode, "Another `work --acp`" in second.stderr) == (1, True)

    acp.say("asking", "permit this")
    acp.sees("asking", "command: this")
    turn = acp.say("d", "tool last\nsay Finished.")
    acp.happens("waiting last")
    acp.worker.terminate()
    until(lambda: "work.draining" in acp.worker.log.read_text())
    acp.open("last")
    assert (acp.worker.wait(60), acp.ending(turn), acp.events("cancelled")) == (0, None, ["cancelled"])
    until(lambda: not acp.living(), what="the agent and its child to be gone")


def test_a_program_that_does_not_speak_the_protocol_is_named_at_the_start(make_service, receiver):
    ended = make_service(config(receiver)).command("work", "--agent", "assistant", "--acp", "--", "true")
    assert (ended.returncode, "'true' did not answer as an ACP agent" in ended.stderr) == (1, True)
