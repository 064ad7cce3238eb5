"""A call that is stopped or past its deadline ends, and the calls beside it do not notice."""

import pytest

from outbox.db import clock
from raven_reliability.agents.python import pool, process
from tests.agents.python.unruly import noted
from tests.agents.python.watching import alive, outcomes
from tests.factories import TurnFactory
from tests.fakes import agents
from tests.harness.steps import fresh
from turns.models import Turn
from turns.operations.retry_and_cancel import cancel_turn


@pytest.fixture
def begin(work, here):
    """Begin a turn in a conversation of its own."""

    def apply(text):
        turn = TurnFactory(text=text, conversation=text)
        work(lambda: noted(here, text))
        return turn

    return apply


@pytest.fixture
def stop_stuck(work, caplog, monkeypatch):
    """Stop a turn whose call cannot end, and wait until the worker has found that out."""
    monkeypatch.setattr(process, "STOP_SECONDS", 0.1)

    def apply(turn):
        before = caplog.messages.count("agent.stuck")
        cancel_turn(turn.id, 1)
        work(lambda: caplog.messages.count("agent.stuck") > before)

    return apply


def test_an_async_call_is_cancelled_and_its_process_goes_on(python, work, here, begin):
    python("awaited")
    turn = begin("sleep")
    cancel_turn(turn.id, 1)
    work(lambda: noted(here, "cancelled sleep"))
    assert work(begin("next")).state == "completed"
    assert noted(here, "next") == noted(here, "sleep")


@pytest.mark.parametrize(("function", "text"), [("plain", "block"), ("awaited", "thread"), ("awaited", "stubborn")])
def test_a_stuck_call_is_killed_once_those_beside_it_have_ended(python, work, here, begin, stop_stuck, function, text):
    python(function)
    beside = begin("wait beside")
    stop_stuck(begin(text))

    assert work(begin("next")).state == "completed"
    assert alive(noted(here, text)) == noted(here, "wait beside") != noted(here, "next")
    agents.release(here, "wait beside")
    assert (work(beside).state, outcomes(beside)) == ("completed", [("completed", "")])
    work(lambda: not alive(noted(here, text)))


def test_a_call_past_its_deadline_is_killed_with_its_children_though_it_holds_the_interpreter(python, work, here):
    python()
    turn = TurnFactory(text="family regex")
    work(lambda: noted(here, "spinning family regex"))
    Turn.objects.update(deadline_at=clock.now())

    assert work(turn).reason == "deadline"
    work(lambda: not alive(noted(here, "family")))


def test_as_many_blocked_calls_as_its_concurrency_do_not_disable_an_agent(python, work, here, begin):
    python(keys="concurrency = 2")
    for turn in [begin("block 1"), begin("block 2")]:
        cancel_turn(turn.id, 1)
    assert work(TurnFactory(text="next")).state == "completed"
    work(lambda: not alive(noted(here, "block 1")))


def test_without_room_for_another_process_a_stuck_one_goes_on_working(
    python, work, here, begin, stop_stuck, monkeypatch
):
    monkeypatch.setattr(pool, "MAX_PROCESSES", 2)
    python()
    beside = []
    for number in range(3):
        beside.append(begin(f"wait {number}"))
        stop_stuck(begin(f"block {number}"))

    assert work(begin("next")).state == "completed"
    assert noted(here, "wait 0") != noted(here, "wait 1") == noted(here, "wait 2") == noted(here, "next")
    assert {fresh(turn).state for turn in beside} == {"running"}
    for turn in beside:
        agents.release(here, turn.text)
    assert {work(turn).state for turn in beside} == {"completed"}
    work(lambda: not alive(noted(here, "block 0") + noted(here, "block 2")))
