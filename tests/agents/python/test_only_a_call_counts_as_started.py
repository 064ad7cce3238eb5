"""A turn that never reached its function is kept and run, even for an agent that must repeat nothing."""

import os
import signal

import pytest

from raven_reliability.agents.python import launch, process
from raven_reliability.worker import runs
from tests.agents.python.unruly import noted
from tests.agents.python.watching import alive, outcomes
from tests.factories import TurnFactory
from tests.fakes import agents
from tests.harness.steps import deliver, fresh
from turns.models import AgentHold, Lease
from turns.notices import Notices

SOUND = "from tests.agents.python.unruly import plain"


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("raise ValueError('private')", "import_failed"),
        ("import os; os._exit(0)", "import_failed"),
        ("import time; time.sleep(240)", "import_hung"),
    ],
)
def test_a_turn_waits_until_the_module_is_mended(python, work, here, monkeypatch, capfd, source, code):
    if code == "import_hung":
        monkeypatch.setattr(launch, "IMPORT_SECONDS", 2)
    (here.home / "mended.py").write_text(source)
    python("mended.plain")
    turn = TurnFactory(text="pay")

    work(lambda: fresh(turn).told_of_hold and outcomes(turn))
    assert (outcomes(turn)[0], AgentHold.objects.get(id="assistant").code) == (("not_sent", code), code)
    assert not Lease.objects.filter(started_at__isnull=False).exists()

    (here.home / "mended.py").write_text(SOUND)
    assert work(turn).state == "completed"
    assert deliver() == [("notice", Notices().agent_held), ("reply", "pay")]
    assert "private" not in capfd.readouterr().err


@pytest.mark.parametrize("function", ["plain", "awaited"])
@pytest.mark.parametrize(("blow", "code"), [(signal.SIGKILL, "process_died"), (signal.SIGSTOP, "process_frozen")])
def test_a_process_struck_as_the_start_is_committed_has_not_begun(
    python, work, here, monkeypatch, function, blow, code
):
    """The frozen one wakes afterwards, with the start's answer waiting for it."""
    perform, victims = runs.perform, []

    def strike_first(calls):
        while victims:
            os.kill(victims.pop(), blow)
        return perform(calls)

    monkeypatch.setattr(runs, "perform", strike_first)
    monkeypatch.setattr(process, "FROZEN_SECONDS", 2)
    python(function)
    beside = TurnFactory(text="wait beside", conversation="c2")
    (pid,) = work(lambda: agents.effects(here) and noted(here, "wait beside"))
    victims.append(pid)

    turn = TurnFactory(text="pay")
    assert (work(turn).state, outcomes(turn)) == ("completed", [("not_sent", code), ("completed", "")])
    if blow == signal.SIGSTOP:
        os.kill(pid, signal.SIGCONT)
        agents.release(here, "wait beside")
    assert work(beside).reason == ("interrupted" if blow == signal.SIGKILL else "")
    work(lambda: not alive([pid]))
    assert agents.effects(here) == ["wait beside", "pay"]


def test_a_turn_behind_a_blocked_event_loop_goes_to_a_fresh_process(python, work, here, monkeypatch):
    monkeypatch.setattr(process, "FROZEN_SECONDS", 2)
    python("awaited")
    blocking = TurnFactory(text="block")
    work(lambda: noted(here, "block"))

    assert work(TurnFactory(text="pay", conversation="c2")).state == "completed"
    assert (fresh(blocking).state, agents.effects(here)) == ("running", ["block", "pay"])


def test_a_turn_waits_while_no_process_can_be_started(python, work, monkeypatch):
    python()
    with monkeypatch.context() as broken:
        broken.setattr(launch, "COMMAND", ["/nonexistent"])
        turn = TurnFactory()
        assert work(lambda: outcomes(turn))[0] == ("not_sent", "no_process")
    assert work(turn).state == "completed"
