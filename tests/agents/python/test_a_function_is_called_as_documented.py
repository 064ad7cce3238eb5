"""What docs/agents/python.md says that a function receives and returns."""

import pytest

from tests.agents.python.unruly import noted
from tests.factories import TurnFactory
from tests.fakes import agents
from tests.harness.steps import deliver, fresh
from turns.operations.retry_and_cancel import cancel_turn

both = pytest.mark.parametrize("function", ["plain", "awaited"])


@both
def test_a_function_answers_with_history_or_ends_in_silence(python, work, function):
    python(function, "history_turns = 5")
    work([TurnFactory(text=text) for text in ("one", "history", "silent")][-1])
    assert deliver() == [("reply", "one"), ("reply", "(('one', 'one'),)"), ("clear", "")]


@both
def test_a_faulty_function_fails_only_its_own_turn(python, work, here, function):
    python(function)
    reasons = dict.fromkeys(["raise", "exit", "exhaust"], "agent_error")
    reasons |= dict.fromkeys(["number", "textless", "unwritable"], "bad_answer")
    reasons |= {"huge": "answer_too_large", "vast": "answer_too_large", "refuse": "no_stock", "fine": ""}
    turns = [TurnFactory(text=text, context={"secret": "private"}) for text in reasons]
    assert work(turns[-1]).state == "completed"
    assert {turn.text: fresh(turn).reason for turn in turns} == reasons
    assert noted(here, "raise") == noted(here, "fine")
    said = deliver()
    assert [type for type, _ in said] == ["notice"] * 9 + ["reply"]
    assert "private" not in str(said)


@pytest.mark.quick
def test_the_longest_text_crosses_both_ways(python, work):
    python("echo")
    text = "\x01" * 2**20
    assert work(TurnFactory(text=text)).reply == text


def test_async_runs_share_one_event_loop_which_an_exit_in_a_task_does_not_end(python, work):
    python("awaited")
    first = work(TurnFactory(text="loop"))
    assert work(TurnFactory(text="task")).reason == "agent_error"
    assert work(TurnFactory(text="loop", conversation="c2")).reply == first.reply


def test_a_blocked_function_delays_no_other_conversation(python, work, here):
    python()
    blocked = TurnFactory(text="block")
    assert work(TurnFactory(text="hello", conversation="c2")).state == "completed"
    assert (fresh(blocked).state, work(lambda: noted(here, "block"))) == ("running", noted(here, "hello"))


@both
def test_a_function_speaks_before_its_ending_once_for_each_key(python, work, function):
    python(function)
    work(TurnFactory(text="emit"))
    assert deliver() == [("reply", "first"), ("reply", "second"), ("reply", "last")]


def test_blank_words_are_refused_where_they_are_said(python, work):
    python()
    assert work(TurnFactory(text="blank")).reply == "refused"


def test_a_stopped_function_can_say_no_more(python, work, here):
    python()
    turn, _ = TurnFactory(text="late"), TurnFactory(text="wait beside", conversation="c2")
    work(lambda: len(agents.effects(here)) == 2)
    cancel_turn(turn.id, 1)
    agents.release(here, "late")
    work(lambda: noted(here, "lease lost"))
    assert [type for type, _ in deliver()] == ["notice"]


def test_a_module_is_found_beside_the_configuration_and_runs_without_django(python, work, here):
    (here.home / "beside.py").write_text(
        "import os, sys\n"
        "def answer(run):\n"
        "    return repr(['django' in sys.modules, os.environ.get('DJANGO_SETTINGS_MODULE')])"
    )
    python("beside.answer")
    assert work(TurnFactory()).reply == "[False, None]"
