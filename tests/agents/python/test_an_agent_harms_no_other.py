"""Whatever a function does to its process, other agents' runs go on and nothing is repeated."""

import os

import pytest

from outbox.base.backoff import Backoff
from tests.agents.python import unruly
from tests.agents.python.unruly import noted
from tests.agents.python.watching import alive, outcomes
from tests.factories import TurnFactory
from tests.fakes import agents
from tests.harness.configs import client
from tests.harness.steps import fresh
from tests.harness.waiting import until


@pytest.fixture
def beside(python, work, here, monkeypatch):
    """A run of another agent is under way for the whole test, and must then end as if nothing had happened."""
    monkeypatch.setenv("WORKER_PID", str(os.getpid()))
    python()
    turn = TurnFactory(text="wait beside", channel="other")
    work(lambda: agents.effects(here))
    yield
    agents.release(here, "wait beside")
    assert (work(turn).state, outcomes(turn)) == ("completed", [("completed", "")])
    assert len(agents.effects(here)) == len(set(agents.effects(here)))


def test_children_signals_and_prints_work_as_in_any_program(beside, work):
    replies = {
        "pool fork": "c1 c1",
        "pool spawn": "c1 c1",
        "terminate fork": "{-15}",
        "terminate spawn": "{-15}",
        "join": "0",
        "subprocess": "[-15, -2]",
        "fork": "[3, 0]",
        "signal": "still here",
        "print": "''",
    }
    assert {text: work(TurnFactory(text=text, conversation="c1")).reply for text in replies} == replies


def test_no_child_holds_the_line_to_the_worker(beside, work):
    assert work(TurnFactory(text="sockets")).reply == "[2, 0, 0]"


@pytest.mark.parametrize("death", ["die", "segfault", "killpg", "scribble"])
def test_a_call_that_kills_its_process_is_interrupted_once_its_children_are_gone(beside, work, here, death):
    assert work(TurnFactory(text=f"family {death}")).reason == "interrupted"
    assert alive(noted(here, "family")) == []
    assert work(TurnFactory(text="next")).state == "completed"


def test_a_call_that_holds_the_interpreter_keeps_no_later_turn_waiting(beside, work, here):
    spinning = TurnFactory(text="regex")
    work(lambda: noted(here, "spinning regex"))
    later = TurnFactory(text="later", conversation="c2")

    assert work(later).state == "completed"
    assert outcomes(later) == [("not_sent", "process_frozen"), ("completed", "")]
    assert fresh(spinning).state == "running"


def test_a_turn_that_dies_twice_runs_alone_and_its_neighbour_suffers_no_more(python, work, here, monkeypatch):
    monkeypatch.setattr("turns.recovery.verdicts.BETWEEN_RERUNS", Backoff(0, 0))  # so that luck does not part them
    python("killing", "replay_safe = true")
    neighbour, killer = TurnFactory(text="wait beside"), TurnFactory(text="die", conversation="c2")

    assert work(killer).reason == "crash_loop"
    agents.release(here, "wait beside")
    assert (work(neighbour).state, fresh(neighbour).lapses) == ("completed", 2)
    assert agents.effects(here).count("die") == 5


def test_a_child_that_is_terminated_does_not_drain_the_real_worker(make_service, receiver):
    tables = f'[agents.assistant]\nkind = "python"\ntarget = "{unruly.__name__}.plain"\n{agents.table("sound")}'
    service = make_service(tables + receiver.config() + receiver.config("other", "sound") + client("shop", "other"))
    beside = service.start().say("wait beside", "other", "c2")
    until(lambda: agents.effects(service))

    for text in ("terminate fork", "pool fork"):
        service.wait_for(service.say(text), "completed", "delivered")
    agents.release(service, "wait beside")

    service.wait_for(beside, "completed", "delivered")
    assert receiver.replies("c1") == ["{-15}", "c1 c1"]
    assert agents.effects(service) == ["wait beside", "terminate fork", "pool fork"]
    assert "worker.draining" not in service.log
