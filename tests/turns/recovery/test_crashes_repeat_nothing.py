"""Real services, whose workers are killed or frozen in mid-turn."""

import signal

import pytest

from tests.fakes import agents
from tests.harness.configs import client
from tests.harness.waiting import until
from turns.notices import Notices

NOTICES = Notices()


def config(receiver, keys=""):
    return agents.table(function="risky", extra=keys) + receiver.config() + client("shop")


def test_a_tool_that_kills_its_worker_runs_once_and_its_sender_is_told(make_service, receiver):
    service = make_service(config(receiver)).start()
    killer, behind = service.say("die"), service.say("next")
    service.wait_for(behind, "completed", "delivered")
    assert service.turn(killer)["reason"] == "interrupted"
    assert agents.effects(service) == ["die", "next"]
    assert receiver.seen() == [("notice", NOTICES.interrupted), ("reply", "next")]


def test_a_poison_turn_fails_after_five_tries_and_its_neighbours_survive(make_service, receiver):
    service = make_service(config(receiver, "replay_safe = true"), lease_seconds=2).start()
    beside = service.say("wait beside", conversation="c2")
    until(lambda: agents.effects(service))
    poison, behind = service.say("die"), service.say("next")
    # The neighbour is still running at each crash, until it too is on its last try.
    lapses = f"SELECT lapses FROM turns_turn WHERE id = '{beside}'"
    until(lambda: service.rows(lapses) == [(4,)] or service.turn(poison)["state"] == "failed", seconds=180)
    agents.release(service, "wait beside")

    until(lambda: service.turn(behind)["delivery"]["state"] == "delivered", seconds=180)
    service.wait_for(beside, "completed", "delivered")
    assert agents.effects(service).count("die") == 5
    assert receiver.seen(conversation="c1") == [("notice", NOTICES.crash_loop), ("reply", "next")]


def test_a_question_outlives_a_kill_and_is_resumed_once(make_service, receiver):
    service = make_service(config(receiver)).start()
    turn = service.say("ask to pay")
    service.wait_for(turn, "awaiting_confirmation", "open")

    service.restart()
    assert service.say("yes", message_id="a1") == service.say("yes", message_id="a1")
    service.wait_for(service.say("yes again"), "completed", "delivered")

    assert agents.effects(service) == ["yes", "yes again"]
    assert receiver.seen("question", "reply", "notice") == [
        ("question", "Sure?"),
        ("reply", "ask to pay: yes, order 7"),
        ("reply", "yes again"),
    ]


@pytest.mark.postgresql
def test_a_worker_that_was_frozen_and_replaced_changes_nothing_on_waking(make_service, receiver):
    first = make_service(config(receiver, "replay_safe = true")).start()
    turn = first.say("wait long")
    until(lambda: agents.effects(first))
    frozen = first.processes()
    for process in frozen:
        process.send_signal(signal.SIGSTOP)
    second = make_service(config(receiver, "replay_safe = true"), first.database_url).start()
    until(lambda: agents.effects(second))
    leases = "SELECT holder, outcome FROM turns_lease ORDER BY claimed_at"
    before = second.rows(leases)

    agents.release(first, "wait long")
    for process in reversed(frozen):
        process.send_signal(signal.SIGCONT)
    first.stop()  # it reports whatever it still has before it exits

    assert [outcome for _, outcome in before] == ["run_again", ""]
    assert (second.rows(leases), second.turn(turn)["state"], receiver.calls) == (before, "running", [])
    agents.release(second, "wait long")
    second.wait_for(turn, "completed", "delivered")
    assert receiver.seen() == [("reply", "wait long")]
