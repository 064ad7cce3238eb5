"""A function drafts, takes corrections and offers choices, and no message is left unread."""

import asyncio

import pytest

from outbox.db import clock
from outbox.models import Message
from raven_reliability.agents.python import process
from tests.agents.python import talkative
from tests.agents.python.unruly import noted
from tests.agents.watching import drafts
from tests.factories import TurnFactory
from tests.fakes.agents import release
from tests.harness.steps import deliver, fresh
from turns.models import Turn
from turns.operations.retry_and_cancel import cancel_turn

both = pytest.mark.parametrize("function", ["plain", "awaited"])


@pytest.fixture
def begin(agent, work, here):
    """Begin a turn, with a function of `talkative` as the agent."""

    def apply(text, function="plain", while_busy="steer"):
        target = f'target = "{talkative.__name__}.{function}"'
        agent(target, kind="python", shop=f'while_busy = "{while_busy}"\ndrafts = true')
        turn = TurnFactory(text=text)
        work(lambda: noted(here, text))
        return turn

    return apply


def replies():
    return [text for type, text in deliver() if type == "reply"]


def test_a_burst_is_one_call_which_knows_who_speaks(begin, work):
    work(begin("hello"))
    first, _ = (TurnFactory(text=text, sender_name="Ada") for text in ("restart", "staging"))
    assert work(first).reply == "Ada (sender-1): restart\nAda (sender-1): staging"


@both
def test_a_correction_reaches_a_function_that_waits_for_it(begin, work, function):
    turn = begin("listen", function)
    correction = TurnFactory(text="not prod")
    work(correction)
    assert (replies(), fresh(correction).merged_into) == (["listen+not prod"], turn.id)


@pytest.mark.parametrize(("while_busy", "said"), [("steer", ["a+b|"]), ("queue", ["|", "a", "b"])])
def test_each_message_is_taken_once_and_only_where_the_channel_steers(begin, work, here, while_busy, said):
    begin("look", while_busy=while_busy)
    _, last = TurnFactory(text="a"), TurnFactory(text="b")
    release(here, "look")
    work(last)
    assert replies() == said


@pytest.mark.parametrize(("text", "said"), [("hasty", ["hasty"]), ("hasty crash", []), ("hasty again", [])])
def test_a_message_whose_take_was_cancelled_is_given_to_the_next_take_or_runs_next(begin, work, here, text, said):
    turn = begin(text, "awaited")
    correction = TurnFactory(text="not prod")
    release(here, text)
    work(correction)
    assert (replies(), fresh(correction).merged_into == turn.id) == ([*said, "not prod"], "again" in text)


@pytest.mark.parametrize(("text", "said"), [("pass reply", ["passed", "later"]), ("pass failure", ["later"])])
def test_a_message_that_the_function_names_as_unread_runs_next(begin, work, text, said):
    begin(text)
    work(TurnFactory(text="later"))
    assert replies() == said


def test_unread_must_be_turn_ids(begin, work):
    assert work(begin("misname")).reason == "bad_answer"


@pytest.mark.parametrize("while_busy", ["steer", "queue"])
def test_a_waiting_take_holds_up_neither_other_words_nor_the_ending(begin, work, here, monkeypatch, while_busy):
    monkeypatch.setattr("raven_reliability.worker.news.News.wait", lambda *_: asyncio.Event().wait())
    turn = begin("beside", while_busy=while_busy)
    work(lambda: noted(here, "listen"))
    release(here, "beside")
    work(turn)
    assert replies() == ["still talking", "beside"]
    work(lambda: noted(here, "lease lost"))


@pytest.mark.parametrize("while_busy", ["steer", "queue"])
def test_a_stop_ends_a_waiting_take(begin, work, here, caplog, while_busy):
    cancel_turn(begin("listen", while_busy=while_busy).id, 1)
    work(lambda: noted(here, "lease lost"))
    assert "agent.stuck" not in caplog.messages


def test_a_flood_of_long_drafts_shows_the_latest_and_stays_off_the_line(begin, work, here, monkeypatch):
    heard, take = [], process.Process._take
    monkeypatch.setattr(process.Process, "_take", lambda self, said: (heard.append(len(str(said))), take(self, said)))
    turn = begin("flood")
    ((text, activity),) = work(lambda: [draft for draft in drafts() if draft[0]])
    assert (text[-9:], activity) == ("xx so far", "Counting")
    release(here, "flood")
    assert work(turn).reply == "flood"
    assert (max(heard) < 33_000, len(heard) < 1000) == (True, True)


def test_a_choice_reaches_the_function_in_its_own_words(begin, work):
    turn = work(begin("approve"))
    deliver()
    TurnFactory(text="perhaps")
    TurnFactory(text="2")
    assert work(lambda: fresh(turn).reply) == "answer: No"


def test_a_question_that_expires_resumes_the_function(begin, work):
    turn = work(begin("approve"))
    Turn.objects.update(deadline_at=clock.now())
    assert work(lambda: fresh(turn).reply) == "resume: approve"


def test_too_many_choices_fail_the_turn_and_the_log_gives_the_rule(begin, work, capfd):
    assert work(begin("choose 21")).reason == "bad_choices"
    log = capfd.readouterr().err
    assert ("agent.bad_question" in log, "at most 20" in log, "private" in log) == (True, True, False)
    assert not Message.objects.filter(type="question").exists()
