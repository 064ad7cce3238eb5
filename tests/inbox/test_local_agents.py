import asyncio
import sys
import threading

import pytest

from tests.factories import TurnFactory
from tests.harness.steps import deliver, fresh
from tests.harness.waiting import PATIENCE_SECONDS
from turns.operations import cancel_turn
from turns.runners.base import Failure, Reply

began, released = threading.Event(), threading.Event()


def plain(run):
    match run.text:
        case "raise":
            raise ValueError(run.context["secret"])
        case "exit":
            sys.exit(1)
        case "block":
            released.wait(PATIENCE_SECONDS)
    odd = {"number": 7, "no text": Reply(None), "huge": "x" * 2**21, "refuse": Failure("no_stock"), "silent": None}
    return odd.get(run.text, f"{run.text} after {len(run.history)}")


async def awaited(run):
    if run.text == "exit in a task":
        await asyncio.create_task(exits())
    if run.text == "hang":
        began.set()
        try:
            await asyncio.sleep(3600)
        finally:
            released.set()
    return plain(run)


async def exits():
    sys.exit(1)


@pytest.fixture
def python(agent):
    began.clear()
    released.clear()
    yield lambda name, keys="": agent(f'target = "{__name__}.{name}"\n{keys}', "python")
    released.set()


def test_echo_says_the_message_back(agent, work):
    agent()
    assert work(TurnFactory(text="hello")).state == "completed"
    assert deliver() == [("reply", "hello")]


@pytest.mark.parametrize("name", ["plain", "awaited"])
def test_a_function_answers_with_history_or_ends_in_silence(python, work, name):
    python(name, "history_turns = 5")
    work([TurnFactory(text=text) for text in ("one", "two", "silent")][-1])
    assert deliver() == [("reply", "one after 0"), ("reply", "two after 1"), ("clear", "")]


@pytest.mark.parametrize("name", ["plain", "awaited"])
def test_a_faulty_function_fails_only_its_own_turn(python, work, name):
    python(name)
    reasons = {"raise": "agent_error", "exit": "agent_error", "number": "bad_answer", "no text": "bad_answer"}
    reasons |= {"huge": "answer_too_large", "refuse": "no_stock", "fine": ""}
    turns = [TurnFactory(text=text, context={"secret": "private"}) for text in reasons]
    assert work(turns[-1]).state == "completed"
    assert {turn.text: fresh(turn).reason for turn in turns} == reasons
    said = deliver()
    assert [type for type, _ in said] == ["notice"] * 6 + ["reply"]
    assert "private" not in str(said)


def test_an_exit_in_a_task_of_the_agents_does_not_end_its_event_loop(python, work):
    python("awaited", "deadline_seconds = 30")
    assert work(TurnFactory(text="exit in a task")).reason == "agent_error"
    assert work(TurnFactory()).state == "completed"


def test_a_blocked_function_delays_no_other_conversation(python, work):
    python("plain")
    blocked = TurnFactory(text="block")
    assert work(TurnFactory(conversation="c2")).state == "completed"
    assert fresh(blocked).state == "running"


def test_cancel_reaches_an_async_function(python, work):
    python("awaited")
    turn = TurnFactory(text="hang")
    work(began.is_set)
    cancel_turn(turn.id, 1)
    assert work(released.is_set)


def test_a_module_that_exits_on_import_is_a_configuration_problem(agent, settings, tmp_path, monkeypatch):
    (tmp_path / "exiting_agent.py").write_text("raise SystemExit('private')")
    monkeypatch.syspath_prepend(tmp_path)
    agent('target = "exiting_agent.answer"', "python")
    ((key, fix),) = settings.AGENTS["assistant"].problems()
    assert (key, fix.split(";")[0]) == ("target", "cannot be imported (SystemExit)")
