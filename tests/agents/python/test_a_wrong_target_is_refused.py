"""The target is tried in a process of its own, which leaves nothing behind."""

import asyncio
import sys

import pytest

from raven_reliability.agents.python import launch
from tests.agents.python.unruly import noted
from tests.agents.python.watching import alive

FAMILY = """
from types import SimpleNamespace
from tests.agents.python import unruly
unruly.do_family(SimpleNamespace(text="family history", history=()))
answer = print
"""


@pytest.fixture
def agent_of(python, here, settings):
    def apply(source):
        module = here.home.name  # each target is tried once in a process
        (here.home / f"{module}.py").write_text(source)
        python(f"{module}.answer")
        return settings.AGENTS["assistant"]

    return apply


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("raise SystemExit('private')", "cannot be imported (SystemExit)"),
        ("import no_such_module", "cannot be imported (ModuleNotFoundError 'no_such_module')"),
        ("", "cannot be imported (AttributeError 'answer')"),
        ("import os; os._exit(7)", "cannot be imported (its process ended with status 7)"),
        ("answer = 42", "is not a function"),
    ],
)
def test_a_wrong_target_is_a_problem_of_the_configuration(agent_of, capfd, source, advice):
    ((key, fix),) = agent_of(source).problems()
    assert (key, fix.split(";")[0], capfd.readouterr().err) == ("target", advice, "")


def test_trying_a_target_leaves_none_of_its_code_running(agent_of, here):
    assert list(agent_of(FAMILY).problems()) == []
    assert (len(noted(here, "family")), alive(noted(here, "family")), here.home.name in sys.modules) == (5, [], False)


def test_an_import_that_hangs_is_reported_but_keeps_no_other_agent_from_starting(agent_of, monkeypatch):
    monkeypatch.setattr(launch, "IMPORT_SECONDS", 0.5)
    agent = agent_of("import time; time.sleep(240)")
    assert list(agent.problems()) == []
    (finding,) = asyncio.run(agent.examine(None))
    assert (finding.ok, "still being imported" in finding.text) == (False, True)


def test_serve_and_doctor_name_a_wrong_target(make_service):
    service = make_service('[agents.shop]\nkind = "python"\ntarget = "no_such_module.answer"')
    for command in ("serve", "doctor"):
        result = service.command(command)
        assert result.returncode == 1
        assert "agents.shop.target: cannot be imported (ModuleNotFoundError" in result.stdout + result.stderr
