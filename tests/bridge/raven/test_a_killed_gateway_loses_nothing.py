"""One kill -9 of the gateway, with each chat caught at a different point."""

import pytest

from tests.bridge.raven.script import ASK, HOLD
from tests.harness.waiting import until
from turns.notices import Notices

pytestmark = pytest.mark.raven
COMPLETED = ("completed", None)


@pytest.fixture(scope="module")
def crashed(rig):
    seen = rig.say("seen", rig.effect("seen"))
    rig.say("thinking", HOLD, rig.effect("thinking"))
    rig.say("thinking", job="queued")
    rig.say("acted", rig.effect("acted"), HOLD)
    rig.say("asked", ASK)
    rig.settled("seen")
    rig.holds("thinking")
    rig.holds("acted")
    rig.hears("asked")
    rig.weixin.refusals["unsent"] = 503
    rig.say("unsent")
    until(lambda: rig.weixin.refused["unsent"])

    rig.service.kill()  # so that these are polled, but cannot be accepted
    rig.say("polled")
    rig.say(21)
    until(lambda: "to-polled" in (rig.folder / "weixin/account.json").read_text())
    until(lambda: rig.telegram.made("sendChatAction"))
    rig.kill()

    rig.say(22)
    rig.write("seen", "job:seen", message_id=seen)
    rig.say("seen", job="after")
    rig.weixin.refusals.clear()
    rig.model.released |= {"thinking", "acted"}
    rig.start()
    return rig


def test_a_message_seen_before_the_crash_is_not_run_again(crashed):
    assert crashed.hears("seen", 2) == ["done seen", "done after"]
    assert crashed.effects("seen") == 1


def test_a_crash_before_any_tool_is_rerun_unseen_and_the_queue_follows(crashed):
    assert crashed.hears("thinking", 2) == ["done thinking", "done queued"]
    assert crashed.effects("thinking") == 1


def test_a_crash_after_a_tool_is_reported_and_repeated_only_on_request(crashed):
    assert crashed.hears("acted") == [Notices().interrupted]
    assert crashed.effects("acted") == 1
    crashed.write("acted", "/retry")
    until(lambda: "done acted" in crashed.shown("acted"))
    assert crashed.effects("acted") == 2


def test_the_answer_to_a_question_that_died_is_told_so(crashed):
    crashed.write("asked", "red")
    until(lambda: Notices().session_gone in crashed.shown("asked"))
    assert crashed.turns("asked")[0]["state"] == "failed"


def test_a_reply_that_met_a_503_is_shown_once(crashed):
    assert crashed.settled("unsent") == [COMPLETED]
    [reply] = crashed.shown("unsent")
    assert reply.endswith("done unsent")


@pytest.mark.parametrize("chat", ["polled", 21], ids=["weixin", "telegram"])
def test_a_message_polled_but_not_accepted_comes_again(crashed, chat):
    assert crashed.settled(chat) == [COMPLETED]
    assert crashed.shown(chat) == [f"done {chat}"]


def test_telegram_keeps_what_came_while_the_gateway_was_down(crashed):
    assert crashed.hears(22) == ["done 22"]
