"""One kill -9 of the gateway, with each chat caught at a different point."""

import json
import re
from datetime import datetime, timedelta

import pytest

from raven_reliability.bridge.internals.background import CUT_OFF
from tests.bridge.raven.script import ASK, HOLD
from tests.harness.waiting import until
from turns.notices import Notices

pytestmark = pytest.mark.raven
COMPLETED = ("completed", None)


def pass_time(path, seconds_by_message):
    store = json.loads(path.read_text())
    for job in store["jobs"]:
        job["state"]["nextRunAtMs"] -= 1000 * seconds_by_message.get(job["payload"]["message"], 0)
        job["schedule"]["atMs"] = job["state"]["nextRunAtMs"]
    path.write_text(json.dumps(store))


@pytest.fixture(scope="module")
def crashed(rig):
    seen = rig.say("seen", rig.effect("seen"))
    rig.say("thinking", ("list_dir", {"path": "."}), HOLD, rig.effect("thinking"))
    rig.holds("thinking")
    rig.write("thinking", "/help")
    rig.model.jobs |= {"errand": [HOLD], "cut_off": [HOLD]}
    rig.say("spawned", ("spawn", {"task": "job:errand", "label": "the errand"}))
    rig.say("steered", ("list_dir", {"path": "."}), HOLD, ("list_dir", {"path": "."}), rig.effect("wrong"))
    rig.holds("steered")
    rig.say("steered", HOLD, job="corrected")
    until(lambda: len(rig.turns("steered")) == 2)
    rig.model.released.add("steered")
    for chat, seconds in [("cut_off", 4), ("due", 3600), ("long_due", 3601)]:
        at = (datetime.now() + timedelta(seconds=seconds)).isoformat()
        rig.say(chat, ("cron", {"action": "add", "message": f"job:{chat}", "at": at}), job=f"add_{chat}")
        rig.hears(chat)
    for job in ("errand", "cut_off", "corrected"):
        rig.holds(job)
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

    pass_time(rig.folder / "cron/jobs.json", {"job:due": 3600 + 60, "job:long_due": 3 * 3600})
    rig.say(22)
    rig.write("seen", "job:seen", message_id=seen)
    rig.say("seen", job="after")
    rig.weixin.refusals.clear()
    rig.model.released |= {"thinking", "acted", "corrected"}
    rig.start()
    return rig


def test_a_message_seen_before_the_crash_is_not_run_again(crashed):
    assert crashed.hears("seen", 2) == ["done seen", "done after"]
    assert crashed.effects("seen") == 1


def test_a_crash_after_only_reading_is_rerun_unseen_and_the_queue_follows(crashed):
    reply, help = crashed.hears("thinking", 2)
    assert (reply, "/new" in help, crashed.effects("thinking")) == ("done thinking", True, 1)


def test_a_correction_outlives_the_crash(crashed):
    assert (crashed.hears("steered"), crashed.effects("wrong")) == (["done corrected"], 0)


def test_a_subagent_that_was_cut_off_ends_in_a_word(crashed):
    assert crashed.hears("spawned", 2)[1] == CUT_OFF.format("the errand")
    assert "the errand” in the background" in crashed.history("spawned")


def test_a_reminder_is_told_if_it_was_cut_off_or_is_long_overdue_and_else_runs_late(crashed):
    assert re.match("I was restarted .*“job:cut_off”", crashed.hears("cut_off", 2)[1])
    assert re.match("I was not running .*“job:long_due”", crashed.hears("long_due", 2)[1])
    assert crashed.hears("due", 2)[1] == "done due"


def test_a_crash_after_a_tool_is_reported_and_remembered_and_repeated_only_on_request(crashed):
    assert crashed.hears("acted") == [f"“job:acted”: {Notices().interrupted}\n\nDone: exec."]
    assert re.search("job:acted.*I was interrupted.*I called exec .*acted.effect", crashed.history("acted"))
    assert crashed.effects("acted") == 1
    crashed.write("acted", "/retry")
    until(lambda: "done acted" in crashed.shown("acted"))
    assert crashed.effects("acted") == 2


def test_a_question_that_died_is_withdrawn_and_swallows_nothing(crashed):
    assert crashed.hears("asked", 2)[1] == Notices().question_lost
    assert "I asked: Which one?" in crashed.history("asked")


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
