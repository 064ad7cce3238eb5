"""What `raven gateway` does alone, in the cases that the other files put to the bridge."""

from datetime import datetime, timedelta

import pytest

from tests.bridge.raven.rig import STOCK
from tests.bridge.raven.script import ASK, BROKE, HOLD, LEAK
from tests.harness.waiting import until

pytestmark = pytest.mark.raven


@pytest.fixture(scope="module")
def stock(idle_rig):
    idle_rig.configure(["weixin"])  # only our launcher can point Telegram at its stand-in
    idle_rig.start(STOCK)
    return idle_rig


def has_heard_all(stock):
    """Its adapter takes messages in order, so an answer to a later one shows that the earlier have arrived."""
    stock.write(chat := f"marker{len(stock.weixin.inbox)}", "/help")
    stock.hears(chat)


def test_it_steers_as_the_bridge_does(stock):
    stock.say("steered", stock.slow_effect("steered"), stock.effect("wrong"))
    until(lambda: stock.effects("steered"))
    stock.say("steered", job="corrected")
    has_heard_all(stock)
    stock.let_go("steered")
    assert (stock.hears("steered"), stock.effects("wrong")) == (["done corrected"], 0)


def test_a_burst_gets_a_reply_for_each_turn(stock):
    stock.say("burst", HOLD)
    stock.holds("burst")
    stock.say("burst", job="last")
    has_heard_all(stock)
    stock.model.released.add("burst")
    assert stock.hears("burst", 2) == ["done burst", "done last"]


def test_no_credit_is_told_in_the_providers_own_words(stock):
    stock.say("broke", BROKE)
    assert LEAK in stock.hears("broke")[0]


def test_a_refused_send_counts_as_sent(stock):
    stock.weixin.refusals["held"] = -2
    stock.say("held")
    until(lambda: stock.weixin.refused["held"])
    del stock.weixin.refusals["held"]
    stock.say("held", job="again")
    assert stock.hears("held") == ["done again"]


def test_a_kill_ends_in_silence_and_is_forgotten(stock):
    stock.model.jobs |= {"errand": [HOLD], "reminder": [HOLD]}
    stock.say("acted", stock.effect("acted"), HOLD)
    stock.say("asked", ASK)
    stock.say("spawned", ("spawn", {"task": "job:errand"}))
    soon = (datetime.now() + timedelta(seconds=10)).isoformat()
    stock.say("reminded", ("cron", {"action": "add", "message": "job:reminder", "at": soon}))
    for job in ("acted", "errand", "reminder"):
        stock.holds(job)
    before = {"acted": [], **{chat: stock.hears(chat) for chat in ("asked", "spawned", "reminded")}}

    stock.kill()
    stock.start(STOCK)

    histories = {chat: stock.history(chat) for chat in before}
    assert {chat: stock.shown(chat)[:-1] for chat in before} == before
    assert "job:acted" not in histories["acted"]
