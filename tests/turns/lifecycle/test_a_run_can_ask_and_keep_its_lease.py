import asyncio

import pytest

from outbox.models import Message
from tests.harness.steps import check_in, complete, fresh, perform_one
from turns.models import Lease
from turns.recovery.verdicts import expire, recover
from turns.runners.base import Question
from turns.runners.questions import Answered, Ask, CheckedQuestion, Withdraw, ask_and_wait
from turns.runners.verbs import BeginStep, Notify, Take

QUESTION = CheckedQuestion(text="May I?", choices=("Allow", "Deny"), only_choices=True, expires_in=50)


@pytest.fixture
def asking(chat, agent):
    agent(kind="pull")
    chat.configure()
    turn = chat.write("tidy up")
    (run,) = chat.claim()
    check_in(run.lease_id, start=True, handle="run-1")
    assert look(run).open
    assert chat.shown() == ["May I?"]
    return turn, run


def look(run, key="first"):
    return perform_one(run.lease_id, Ask(key=key, question=QUESTION))


def test_the_answer_reaches_the_run_that_asked(chat, asking):
    turn, run = asking
    assert (fresh(turn).state, look(run).open) == ("awaiting_confirmation", True)

    chat.write("1")

    assert chat.claim() == []
    assert look(run).text == look(run).text == "Allow"
    assert complete(run)
    assert (chat.shown(), chat.buttons) == (["May I?", "done"], {})


def test_the_run_shows_as_working_after_an_answer_and_after_a_notice(chat, asking, settings):
    turn, run = asking

    def latest():
        return (
            Message.objects.filter(delivery=turn.delivery_id, type__in=["progress", "notice"])
            .order_by("number")
            .last()
            .part["text"]
        )

    chat.configure(drafts=True)
    chat.write("1")
    assert latest() == settings.NOTICES.working
    perform_one(run.lease_id, Notify(key="late", text="Too late."))
    assert latest() == settings.NOTICES.working


def test_an_answer_is_never_given_to_the_next_question(chat, asking):
    _, run = asking
    chat.write("allow")
    assert look(run, "second").open


def test_the_run_goes_on_when_its_question_expires(chat, asking):
    turn, run = asking
    chat.clock.advance(51)
    expire([turn.id])
    assert (look(run).open, look(run).text, fresh(turn).state) == (False, None, "running")


def test_a_withdrawn_question_takes_no_answer(chat, asking):
    _, run = asking
    perform_one(run.lease_id, Withdraw(key="first"))
    chat.write("allow")
    assert look(run).text is None
    chat.shown()
    assert not chat.buttons


def test_an_ending_withdraws_the_question(chat, asking):
    turn, run = asking
    assert complete(run)
    assert (fresh(turn).state, chat.shown()[-1], chat.buttons) == ("completed", "done", {})


def test_a_stop_ends_the_lease(chat, asking):
    chat.write("/stop")
    assert Lease.objects.get().outcome == "cancelled"


@pytest.mark.parametrize("answered_first", [False, True])
def test_the_question_outlives_its_holder(chat, asking, answered_first):
    _, run = asking
    if answered_first:
        chat.write("allow")
    chat.clock.advance(30)
    assert recover([run.lease_id])
    if not answered_first:
        assert chat.claim() == []
        chat.write("allow")

    (run,) = chat.claim()
    assert (run.mode, run.text, run.handle) == ("answer", "Allow", "run-1")


@pytest.mark.parametrize("answered_first", [False, True])
def test_what_the_run_had_taken_stays_taken_when_its_holder_dies(chat, asking, answered_first):
    _, run = asking
    perform_one(run.lease_id, Withdraw(key="first"))
    more = chat.write("and the attic")
    assert perform_one(run.lease_id, Take(key="more")).items
    assert look(run, "second").open
    chat.shown()
    if answered_first:
        chat.write("allow")
    chat.clock.advance(30)
    assert recover([run.lease_id])
    if not answered_first:
        chat.write("allow")

    (run,) = chat.claim()
    assert (run.mode, run.takes) == ("answer", ["more"])
    assert [one["turn_id"] for one in perform_one(run.lease_id, Take(key="more")).items] == [more.id]


def test_one_heartbeat_with_a_new_handle_confirms_the_answer(chat, asking):
    _, run = asking
    chat.write("allow")
    for mode in ("answer", "resume"):
        chat.clock.advance(30)
        assert recover([run.lease_id])
        (run,) = chat.claim()
        assert run.mode == mode
        check_in(run.lease_id, start=False, handle="run-1, answered")


def test_an_answer_reaches_a_run_that_died_while_it_asked_inside_a_step(chat, asking):
    _, run = asking
    perform_one(run.lease_id, Withdraw(key="first"))
    chat.write("the attic too")
    assert perform_one(run.lease_id, Take(key="t1")).items
    perform_one(run.lease_id, BeginStep(key="exec"))
    look(run, "second")
    chat.shown()
    chat.write("allow")
    chat.clock.advance(30)
    recover([run.lease_id])

    (run,) = chat.claim()
    assert (run.mode, run.text) == ("answer", "Allow")
    complete(run)
    assert chat.claim() == [], "what the run had taken must not run again"


def test_an_answer_that_crosses_the_withdrawal_is_given_to_nobody(chat, asking):
    _, run = asking
    chat.write("allow")
    perform_one(run.lease_id, Withdraw(key="first"))
    chat.clock.advance(30)
    recover([run.lease_id])
    assert [run.mode for run in chat.claim()] == ["resume"]


def test_questions_of_one_run_are_asked_one_after_another(monkeypatch):
    monkeypatch.setattr("turns.runners.questions.LOOK_EVERY_SECONDS", 0)
    looks = []

    async def line(ask):
        looks.append(ask.key)
        return Answered(id="lease", open=looks.count(ask.key) < 2, text=ask.key)

    async def ask_both():
        return await asyncio.gather(*(ask_and_wait(line, key, Question("May I?")) for key in "ab"))

    assert (asyncio.run(ask_both()), looks) == (["a", "b"], ["a", "a", "b", "b"])
