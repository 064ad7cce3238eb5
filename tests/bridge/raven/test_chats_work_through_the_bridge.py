from datetime import datetime, timedelta
from pathlib import Path

import pytest

from raven_reliability.bridge.inbound import BACKGROUND_STOPPED
from raven_reliability.bridge.internals.platforms import NOT_NOW_SECONDS
from tests.bridge.raven.script import ASK, BROKE, HOLD, LEAK, UNAUTHORIZED
from tests.fakes.telegram import Refused
from tests.harness.waiting import until
from turns.notices import Notices

pytestmark = pytest.mark.raven
COMPLETED = ("completed", None)


@pytest.mark.parametrize("chat", ["plain", 11])
def test_a_message_runs_its_tool_once_and_is_answered(rig, chat):
    rig.say(chat, rig.effect(chat))
    assert rig.settled(chat) == [COMPLETED]
    assert (rig.shown(chat), rig.effects(chat)) == ([f"done {chat}"], 1)


def test_a_correction_sent_during_a_tool_reaches_the_model_before_its_next_step(rig):
    rig.say("steered", rig.slow_effect("steered"), rig.effect("wrong"))
    until(lambda: rig.effects("steered"))
    rig.say("steered", job="corrected")
    until(lambda: len(rig.turns("steered")) == 2)
    rig.let_go("steered")
    assert rig.settled("steered") == [COMPLETED] * 2
    assert (rig.shown("steered"), rig.effects("wrong")) == (["done corrected"], 0)


def test_a_burst_gets_one_reply(rig):
    rig.say("burst", HOLD)
    rig.holds("burst")
    rig.write("burst", "and this")
    rig.say("burst", job="last")
    until(lambda: len(rig.turns("burst")) == 3)
    rig.model.released.add("burst")
    assert rig.settled("burst") == [COMPLETED] * 3
    assert rig.shown("burst") == ["done last"]
    assert "done burst" not in rig.history("burst")


def test_a_message_that_comes_after_the_last_step_runs_next(rig):
    rig.say("busy", ("list_dir", {"path": "."}), HOLD)
    rig.holds("busy")
    rig.say("busy", job="second")
    until(lambda: len(rig.turns("busy")) == 2)
    rig.model.released.add("busy")
    assert rig.hears("busy", 2) == ["done busy", "done second"]


def test_help_lists_ravens_commands_and_ours(rig):
    rig.write("help", "/help")
    assert all(command in rig.hears("help")[0] for command in ("/new", "/stop", "/status", "/retry"))


def test_so_do_telegrams_help_and_its_menu(rig):
    rig.write(19, "/help")
    assert all(command in rig.hears(19)[0] for command in ("/new", "/stop", "/status", "/retry"))
    assert {"new", "stop", "restart", "status", "retry"} <= {entry["command"] for entry in rig.telegram.menu}


def test_a_file_that_the_platform_refuses_is_named_to_the_chat(rig):
    (path := rig.workspace / "huge.txt").write_text("figures")
    rig.telegram.faults["sendDocument"].append(Refused(400, "Bad Request: file is too big"))
    rig.say(20, ("message", {"content": "Here it is", "media": [str(path)]}))
    assert rig.settled(20) == [COMPLETED]
    assert sorted(rig.shown(20)) == ["Here it is", Notices().about_file("file_not_sent", "huge.txt", "http_400")]


def test_a_subagent_reports_back_unless_it_is_stopped(rig):
    rig.model.jobs |= {"errand": [HOLD], "endless": [HOLD]}
    for chat, job in [("spawns", "errand"), ("spawns_and_stops", "endless")]:
        rig.say(chat, ("spawn", {"task": f"job:{job}"}))
        rig.hears(chat)
        rig.holds(job)
    rig.write("spawns_and_stops", "/stop")
    rig.model.released.add("errand")
    assert rig.hears("spawns", 2)[1] == "done errand"
    assert rig.hears("spawns_and_stops", 3)[2] == BACKGROUND_STOPPED
    until(lambda: not any((rig.folder / "raven-reliability/raven").iterdir()))


@pytest.mark.parametrize("chat", ["file", 12])
def test_a_file_goes_through_the_outbox(rig, chat):
    (path := rig.workspace / "report.txt").write_text("figures")
    rig.say(chat, ("message", {"content": "Here it is", "media": [str(path)]}))
    assert rig.settled(chat) == [COMPLETED]
    assert sorted(rig.shown(chat)) == ["Here it is", "report.txt"]


def test_a_long_message_is_split_before_raven_sees_it(rig):
    rig.say("long", ("message", {"content": "word " * 2000}))
    assert rig.settled("long") == [COMPLETED]
    assert " ".join(rig.shown("long")).split() == ["word"] * 2000
    assert rig.turns("long")[0]["delivery"]["attempts"] >= len(rig.shown("long")) == 3


def test_an_album_is_one_turn(rig):
    async def together():
        for caption in ("first", "job:album"):
            photo = {"file_id": caption, "file_unique_id": caption, "width": 1, "height": 1}
            rig.write(18, "", caption=caption, photo=[photo], media_group_id="1")

    rig.telegram.call(together())
    assert rig.settled(18) == [COMPLETED]
    assert rig.shown(18) == ["done album"]


@pytest.mark.parametrize(("refusal", "code"), [(UNAUTHORIZED, "bad_key"), (BROKE, "no_credit")])
def test_a_model_error_fails_the_turn_by_its_kind_and_its_text_reaches_nobody(rig, refusal, code):
    rig.say(code, refusal)
    assert rig.settled(code) == [("failed", code)]
    assert rig.shown(code) == [Notices().failure(code)]
    assert LEAK not in rig.service.log


@pytest.mark.parametrize("chat", ["asked", 13])
def test_a_question_waits_for_its_answer(rig, chat):
    rig.say(chat, ASK, rig.effect(chat))
    assert rig.hears(chat) == ["Which one?\n1. red\n2. blue"]
    assert (rig.turns(chat)[0]["reason"], rig.effects(chat)) == ("question", 0)
    rig.write(chat, "turquoise")
    assert rig.hears(chat, 2)[1:] == [f"done {chat}"]
    assert "turquoise" in rig.model.results[str(chat)][0]
    assert rig.effects(chat) == 1


def test_open_questions_do_not_use_up_the_gateway(rig):
    chats = [f"pondering{number}" for number in range(5)]  # Raven runs four turns at once
    for chat in chats:
        rig.say(chat, ASK)
    for chat in chats:
        rig.hears(chat)
    for chat in chats:
        rig.write(chat, "red")
    assert [rig.hears(chat, 2)[1] for chat in chats] == [f"done {chat}" for chat in chats]


@pytest.mark.parametrize(("chat", "wait"), [("stop_asking", ASK), ("stop_thinking", HOLD), (14, ASK)])
def test_stop_really_stops(rig, chat, wait):
    rig.say(chat, wait, rig.effect(chat))
    until(lambda: rig.shown(chat) or rig.model.holding[chat])
    rig.write(chat, "/stop")
    until(lambda: Notices().cancelled in rig.shown(chat))
    rig.say(chat, job="next")  # Raven's queue is free only once the stopped turn has ended
    until(lambda: "done next" in rig.shown(chat))
    assert (rig.turns(chat)[0]["state"], rig.effects(chat)) == ("cancelled", 0)
    assert f"done {chat}" not in rig.shown(chat)


def test_stop_stops_a_turn_while_the_service_is_down(rig):
    rig.say("outage", rig.slow_effect("outage"), rig.effect("too_late"))
    until(lambda: rig.effects("outage"))
    rig.service.kill()
    rig.write("outage", "wait")
    rig.write("outage", "/stop")
    until(lambda: "I was interrupted" in "".join(map(Path.read_text, rig.workspace.glob("sessions/*/*outage*"))))
    rig.let_go("outage")
    rig.service.start()
    assert rig.hears("outage")[0].startswith("Stopped.")
    assert rig.effects("too_late") == 0


def test_ret_minus_2_holds_that_conversation_until_the_person_writes(rig):
    rig.weixin.refusals["held"] = -2
    rig.say("held")
    until(lambda: rig.weixin.refused["held"])
    rig.say("other")
    assert rig.settled("other") == [COMPLETED]
    assert (rig.turns("held")[0]["delivery"]["state"], rig.weixin.refused["held"]) == ("pending", 1)
    del rig.weixin.refusals["held"]
    rig.say("held", job="again")
    until(lambda: rig.shown("held"), NOT_NOW_SECONDS / 2, "the message, rather than the clock, to end the hold")
    assert rig.hears("held", 2) == ["done held", "done again"]


def test_a_send_that_telegram_refuses_is_not_delivered(rig):
    rig.telegram.faults["sendMessage"].append(Refused(403, "Forbidden: bot was blocked by the user"))
    rig.say(15)
    assert rig.settled(15, delivery="failed") == [COMPLETED]
    assert rig.shown(15) == []


def test_a_send_that_telegram_throttles_comes_later(rig):
    rig.telegram.faults["sendMessage"].append(Refused(429, "Too Many Requests", retry_after=1))
    rig.say(16)
    assert rig.settled(16) == [COMPLETED]
    assert (rig.shown(16), rig.turns(16)[0]["delivery"]["attempts"]) == (["done 16"], 2)


def test_a_cron_message_goes_through_the_outbox(rig):
    rig.model.jobs["reminder"] = [HOLD]
    soon = (datetime.now() + timedelta(seconds=5)).isoformat()
    rig.say("cron", ("cron", {"action": "add", "message": "job:reminder", "at": soon}))
    assert rig.settled("cron") == [COMPLETED]
    rig.holds("reminder")
    rig.weixin.refusals["cron"] = -2  # which Raven alone would count as sent
    rig.model.released.add("reminder")
    until(lambda: rig.weixin.refused["cron"])
    del rig.weixin.refusals["cron"]
    rig.say("cron", job="back")
    assert rig.hears("cron", 3) == ["done cron", "done reminder", "done back"]


def test_nobody_notices_a_restart_of_the_service(rig):
    rig.say("midway", rig.effect("midway"), HOLD)
    rig.say("waiting", ASK)
    rig.holds("midway")
    rig.hears("waiting")
    until(lambda: rig.turns("waiting")[0]["delivery"]["state"] == "open")
    rig.service.kill()
    rig.model.released.add("midway")
    rig.say("meanwhile")
    rig.say(17)
    until(lambda: rig.weixin.served == len(rig.weixin.inbox))
    rig.service.start()
    for chat in ("midway", "meanwhile", 17):
        assert rig.settled(chat) == [COMPLETED]
        assert rig.shown(chat) == [f"done {chat}"]
    rig.write("waiting", "red")
    assert rig.hears("waiting", 2)[1:] == ["done waiting"]
    assert rig.effects("midway") == 1
