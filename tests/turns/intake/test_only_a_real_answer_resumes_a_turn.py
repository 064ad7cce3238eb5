import pytest

from tests.factories import IncomingFactory, TurnFactory
from tests.harness.steps import claim, complete, deliver, emit, fresh, report, sends
from turns.intake.accepting import accept
from turns.intake.incoming import Heard
from turns.recovery.sweep import sweep
from turns.runners.base import Question
from turns.runs.results import finish

pytestmark = pytest.mark.usefixtures("db", "clock")


def ask():
    (run,) = claim()
    finish([(run.lease_id, Question("Sure?"))])


@pytest.fixture
def asking():
    turn = TurnFactory()
    ask()
    return turn


@pytest.mark.parametrize("refused_once", [False, True])
def test_a_message_from_before_the_question_went_out_is_no_answer(asking, clock, refused_once):
    if refused_once:
        report(sends()[0], "retry")
    early = TurnFactory(text="yes", message_id="early")
    clock.advance(1)
    assert deliver() == [("question", "Sure?")]
    TurnFactory(text="yes", message_id="early")
    assert not claim()

    TurnFactory(text="no")
    (run,) = claim()
    assert (run.turn_id, run.mode, run.text, run.question) == (asking.id, "answer", "no", "Sure?")
    complete(run)
    assert [(run.turn_id, run.mode) for run in claim()] == [(early.id, "run")]


@pytest.mark.parametrize(("first_try", "modes"), [("blocked", []), ("retry", []), ("unknown", ["answer"])])
def test_only_a_try_that_may_have_been_seen_can_be_answered(asking, clock, first_try, modes):
    report(*sends(), first_try)
    clock.advance(1)
    early = Heard(**dict(IncomingFactory(text="yes")), written_at=clock.now())
    clock.advance(300)
    deliver()
    accept([early])
    assert [run.mode for run in claim()] == modes


def test_the_first_part_of_a_long_question_cannot_be_answered(configure):
    configure("""
        agents.assistant.kind = "echo"
        channels.shop = { kind = "pull", agent = "assistant", max_length = 100 }
    """)
    TurnFactory()
    finish([(claim()[0].lease_id, Question("All is well. " * 9 + "Shall I delete it?"))])
    report(*sends())
    TurnFactory(text="good")
    assert claim() == []


def test_an_answer_may_overtake_the_receipt_of_its_question(asking):
    sends()
    TurnFactory(text="yes")
    assert [run.mode for run in claim()] == ["answer"]


@pytest.mark.parametrize("other", [{"sender": "sender-2"}, {"sender": None}, {"text": "/status"}], ids=str)
def test_neither_another_sender_nor_a_command_answers(asking, other):
    deliver()
    TurnFactory(**other)
    assert (fresh(asking).reason, claim()) == ("question", [])


def test_a_redelivered_answer_answers_nothing_else(asking):
    deliver()
    TurnFactory(text="yes", message_id="a1")
    ask()
    deliver()
    TurnFactory(text="yes", message_id="a1")
    assert (fresh(asking).reason, claim()) == ("question", [])


def test_waiting_for_a_person_does_not_spend_the_time_limit(clock):
    TurnFactory()
    (run,) = claim()
    clock.advance(10)
    finish([(run.lease_id, Question("Sure?"))])
    deliver()
    clock.advance(80_000)
    sweep(clock.now())
    TurnFactory(text="yes")
    assert claim()[0].seconds_left == pytest.approx(1790, abs=0.01)


@pytest.mark.parametrize("swept_first", [True, False])
def test_an_expired_question_says_so_and_takes_no_answer(asking, clock, settings, swept_first):
    deliver()
    clock.advance(86401)
    if swept_first:
        sweep(clock.now())
    late = TurnFactory(text="yes")
    sweep(clock.now())
    assert deliver() == [("notice", settings.NOTICES.unanswered)]
    assert [(run.turn_id, run.mode) for run in claim()] == [(late.id, "run")]


def test_a_question_that_the_channel_refused_does_not_block_its_queue(asking):
    report(*sends(), "rejected")

    later = TurnFactory(text="yes")

    assert (fresh(asking).reason, [run.turn_id for run in claim()]) == ("question_undelivered", [later.id])


def test_an_answer_does_not_hide_an_earlier_reply_that_failed():
    turn = TurnFactory()
    (run,) = claim()
    emit(run.lease_id, "report", "the report", ())
    report(*sends(), "rejected", code="http_410")
    finish([(run.lease_id, Question("Sure?"))])
    deliver()
    TurnFactory(text="yes")
    complete(*claim())
    deliver()

    assert (fresh(turn).delivery.state, fresh(turn).delivery.code) == ("failed", "http_410")
