"""Through the real service: an agent's process and its children never outlive the worker that holds their leases."""

import os
import signal

import psutil
import pytest

from tests.agents.python import unruly
from tests.agents.python.unruly import noted
from tests.agents.python.watching import alive
from tests.fakes import agents
from tests.harness.configs import client
from tests.harness.waiting import until


@pytest.fixture
def service(make_service, receiver):
    """Its agent has children of every kind, and holds the interpreter."""
    table = f'[agents.assistant]\nkind = "python"\ntarget = "{unruly.__name__}.plain"\n'
    service = make_service(table + receiver.config() + client("shop"), drain_seconds=0.5, lease_seconds=600)
    service.start()
    service.spinning = service.say("family regex")
    until(lambda: noted(service, "spinning family regex"))
    service.family = noted(service, "family")
    yield service
    for pid in alive(service.family):
        os.kill(pid, signal.SIGKILL)


def test_they_are_gone_when_a_killed_workers_turn_is_taken_over(service):
    os.kill(*service.pids("workers"), signal.SIGKILL)
    assert service.wait_for(service.spinning, "awaiting_confirmation")["reason"] == "interrupted"
    assert alive(service.family) == []
    service.wait_for(service.say("next"), "completed", "delivered")
    assert agents.effects(service) == ["family regex", "next"]


def test_a_dead_workers_lease_is_kept_until_they_are_gone_and_no_longer(service):
    keeper, (worker,) = psutil.Process(service.family[0]).parent(), service.pids("workers")
    # With a second way into the keeper's input open, it does not see the worker die.
    with open(f"/proc/{keeper.pid}/fd/0", "wb"):
        os.kill(worker, signal.SIGKILL)
        service.wait_for(service.say("elsewhere", conversation="c2"), "completed", "delivered")
        assert service.turn(service.spinning)["state"] == "running"
    service.wait_for(service.spinning, "awaiting_confirmation")


def test_they_are_gone_when_serve_has_stopped(service):
    assert (service.stop(), alive(service.family)) == (0, [])


def test_they_follow_a_serve_that_is_killed(service):
    service.process.kill()
    until(lambda: not alive(service.family), what="the agent and its children to die")


def test_they_follow_a_keeper_that_is_killed_and_the_agent_goes_on(service):
    agent, child, *_ = service.family
    psutil.Process(agent).parent().kill()
    service.wait_for(service.say("next"), "completed", "delivered")
    assert (service.turn(service.spinning)["reason"], alive([agent, child])) == ("interrupted", [])
