import pytest

from outbox.base.errors import Fenced, KeyReused, WrongState
from outbox.db.transitions import SKIPPED
from raven_reliability.agents.python.runner import Python
from tests.harness.steps import check_in, complete, emit, perform_one
from turns.models import Turn
from turns.recovery import restoring
from turns.recovery.verdicts import MAX_LAPSES, expire, recover
from turns.runners.base import Failure, Question
from turns.runners.verbs import BeginStep, EndStep, Take
from turns.runs.results import finish
from turns.runs.steps import TooEarly
from turns.runs.verbs import perform


@pytest.fixture
def chat(chat, agent):
    agent(kind="pull")
    chat.configure()
    return chat


def begin(run, key, **given):
    return perform_one(run.lease_id, BeginStep(key=key, **given))


def end(run, key, result=None):
    perform_one(run.lease_id, EndStep(key=key, result=result))


def do(run, key, result=None, **given):
    assert not begin(run, key, **given).done
    end(run, key, result)


def take(run, key):
    return [message["text"] for message in perform_one(run.lease_id, Take(key=key)).items]


def crash(chat, run):
    """Returns the next claim, if there is one."""
    chat.clock.advance(60)
    recover([run.lease_id])
    return next(iter(chat.claim()), None)


def first_run(chat):
    chat.write("buy it")
    return chat.claim()[0]


def retry(chat):
    chat.write("/retry")
    return chat.claim()[0]


def test_a_crash_between_steps_goes_unseen_and_results_come_back_as_they_were(chat):
    run, result = first_run(chat), {"z": "\0", "a": [1.0, None]}
    do(run, "charge", result)

    run = crash(chat, run)

    status = begin(run, "charge")
    assert (status.done, list(status.result.items())) == (True, list(result.items()))
    do(run, "ship")
    complete(run, "Bought")
    assert chat.shown() == ["Bought"]


def test_a_crash_inside_a_safe_step_does_that_step_again(chat):
    run = first_run(chat)
    begin(run, "think", safe=True)
    assert not begin(crash(chat, run), "think", safe=True).done


def test_a_crash_inside_a_step_names_it_and_a_retry_repeats_only_that(chat):
    run = first_run(chat)
    do(run, "think", safe=True)
    do(run, "charge *1*")
    do(run, "c2", name="mail")
    do(run, "c3", name="mail")
    begin(run, "ship")

    assert crash(chat, run) is None

    (notice,) = chat.shown()
    assert notice.endswith("Done: charge \\*1\\*, mail (2x).\n\nBegun, but I do not know how it ended: ship.")
    run = retry(chat)
    assert [begin(run, key).done for key in ("think", "charge *1*", "c2", "c3", "ship")] == [True] * 4 + [False]


def test_a_step_that_raised_stays_in_doubt_while_the_run_goes_on(chat):
    run = first_run(chat)
    begin(run, "charge")
    do(run, "apologize")
    assert crash(chat, run) is None


def test_a_holder_that_was_taken_for_dead_can_still_end_its_step(chat):
    run = first_run(chat)
    begin(run, "charge")
    crash(chat, run)

    end(run, "charge", "paid")

    assert begin(retry(chat), "charge").result == "paid"


def test_a_replaced_holder_cannot_end_a_step_under_the_new_one(chat):
    old = first_run(chat)
    begin(old, "think", safe=True)
    crash(chat, old)
    with pytest.raises(Fenced):
        end(old, "think")


def test_a_replay_that_departs_is_parked_and_its_retry_starts_over(chat):
    run = first_run(chat)
    do(run, "charge-at-10:00")
    run = crash(chat, run)
    do(run, "look", safe=True)

    with pytest.raises(Fenced):
        begin(run, "charge-at-10:01")

    assert not complete(run, "an error that the agent caught")
    assert "anything may have happened" in chat.shown()[0]
    run = retry(chat)
    do(run, "charge-at-10:02")
    do(run, "charge-at-10:00")


def test_a_new_step_waits_for_the_other_branches_of_a_replay(chat):
    run = first_run(chat)
    for verb, key in [(begin, "a1"), (begin, "b1"), (end, "a1"), (end, "b1")]:
        verb(run, key)
    run = crash(chat, run)

    assert begin(run, "b1").done
    assert isinstance(begin(run, "b2"), TooEarly)
    assert begin(run, "a1").done
    do(run, "b2")


def test_a_branch_that_never_comes_is_a_departure(chat):
    run = first_run(chat)
    for verb, key in [(begin, "a1"), (begin, "b1"), (end, "a1"), (end, "b1")]:
        verb(run, key)
    run = crash(chat, run)
    chat.clock.advance(3)
    with pytest.raises(Fenced):
        begin(run, "b2")


def test_calls_may_be_sent_twice_but_a_key_may_not_be_used_twice(chat):
    run = first_run(chat)
    assert [begin(run, "charge").done for _ in range(2)] == [False, False]
    end(run, "charge", 1)
    end(run, "charge", 2)

    with pytest.raises(KeyReused):
        begin(run, "charge")
    with pytest.raises(WrongState):
        end(run, "never begun")
    run = crash(chat, run)
    assert begin(run, "charge").result == begin(run, "charge").result == 1


def answered(chat, run, answer="yes"):
    finish([(run.lease_id, Question("Sure?", handle="h"))])
    chat.shown()
    chat.write(answer)
    return chat.claim()[0]


def test_an_answer_opens_a_new_part_of_the_journal(chat):
    run = first_run(chat)
    do(run, "reserve")
    run = answered(chat, run)
    do(run, "charge")

    run = crash(chat, run)

    assert (run.mode, run.text) == ("answer", "yes")
    assert begin(run, "charge").done
    assert begin(run, "reserve").done
    begin(run, "ship")
    assert crash(chat, run) is None


def test_a_step_from_before_the_question_does_not_stand_in_for_one_after_it(chat):
    run = first_run(chat)
    do(run, "reserve")
    run = answered(chat, run)
    do(run, "charge")
    run = crash(chat, run)

    assert begin(run, "reserve").done
    with pytest.raises(Fenced):
        begin(run, "another charge")


def test_a_step_in_doubt_is_not_repeated_after_an_answer(chat):
    run = first_run(chat)
    begin(run, "charge")
    run = answered(chat, run)
    with pytest.raises(Fenced):
        begin(run, "charge")
    assert Turn.objects.get(id=run.turn_id).reason == "interrupted"


def test_a_replay_gets_each_take_where_it_first_got_it(chat):
    run = first_run(chat)
    chat.write("a red one")
    assert take(run, "t1") == ["a red one"]
    do(run, "find")
    do(run, "reserve")
    chat.write("no, blue")
    assert take(run, "t2") == ["no, blue"]
    do(run, "change")
    chat.write("and hurry")

    run = crash(chat, run)

    assert (run.text, run.takes) == ("buy it", [])
    seen = [take(run, "u0")]
    for key in ("find", "reserve", "change"):
        assert begin(run, key).done
        seen.append(take(run, f"after {key}"))
    assert seen == [["a red one"], [], ["no, blue"], ["and hurry"]]


def test_a_take_that_the_replay_never_comes_to_runs_next(chat):
    run = first_run(chat)
    do(run, "find")
    chat.write("no, blue")
    take(run, "t1")
    complete(crash(chat, run))
    assert chat.claim()[0].text == "no, blue"


def test_a_keyed_emit_is_no_start_and_is_said_once(chat):
    run = first_run(chat)
    emit(run.lease_id, "before", "One moment")
    do(run, "charge")
    emit(run.lease_id, "after", "Paid")

    run = crash(chat, run)

    emit(run.lease_id, "before", "One moment")
    complete(run, "Done")
    assert chat.shown() == ["One moment", "Paid", "Done"]


def test_an_agent_that_cannot_replay_records_steps_for_the_notice(chat):
    run = first_run(chat)
    check_in(run.lease_id, start=True)
    do(run, "call-81", name="exec")

    assert crash(chat, run) is None

    assert chat.shown()[0].endswith("Done: exec.")
    do(retry(chat), "call-95", name="exec")


def test_a_run_that_gets_further_each_time_is_in_no_crash_loop(chat):
    run = first_run(chat)
    for steps in range(2 * MAX_LAPSES):
        assert all(begin(run, str(number)).done for number in range(steps))
        do(run, str(steps))
        run = crash(chat, run)
    assert complete(run)


def test_a_restored_journal_is_not_believed(chat):
    run = first_run(chat)
    do(run, "charge")
    restoring.begin()
    for ids in restoring.uncertain_deliveries():
        restoring.assume_done(ids)
    restoring.finish()

    assert "anything may have happened" in chat.shown()[-1]
    do(retry(chat), "charge")


@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_message_whose_steps_have_begun_is_past_changing(chat, change):
    chat.write("buy it", message_id="m1")
    (run,) = chat.claim()
    do(run, "charge")
    chat.clock.advance(60)
    recover([run.lease_id])

    chat.write("sell it", message_id="m1", change=change)

    assert [run.text for run in chat.claim()] == ["buy it"]


def test_a_safe_step_cannot_be_begun_again_as_an_effect(chat):
    run = first_run(chat)
    begin(run, "order", safe=True)
    with pytest.raises(KeyReused):
        begin(run, "order")


def test_a_replay_that_fails_keeps_what_was_taken_for_its_retry(chat):
    run = first_run(chat)
    chat.write("no, blue")
    take(run, "t1")
    do(run, "change")

    finish([(crash(chat, run).lease_id, Failure("agent_error"))])

    assert chat.claim() == []
    assert take(retry(chat), "u1") == ["no, blue"]


def test_a_retry_thinks_again_where_the_agent_failed_on_its_last_thought(chat):
    run = first_run(chat)
    do(run, "think-0", safe=True)
    do(run, "charge")
    do(run, "think-1", "nonsense", safe=True)
    finish([(run.lease_id, Failure("agent_error"))])

    run = retry(chat)

    assert [begin(run, key, safe=key != "charge").done for key in ("think-0", "charge", "think-1")] == [1, 1, 0]
    do(run, "ship")


def test_an_emit_before_the_first_step_leaves_the_answer_to_be_replayed(chat):
    run = answered(chat, first_run(chat))
    emit(run.lease_id, "hello", "One moment")
    do(run, "charge")
    assert crash(chat, run).mode == "answer"


def test_an_emit_confirms_the_answer_to_a_started_run_that_records_steps(chat):
    run = first_run(chat)
    do(run, "exec")
    run = answered(chat, run)
    check_in(run.lease_id, start=True)
    emit(run.lease_id, "hello", "Going on")
    assert crash(chat, run).mode == "resume"


def asked_again(chat, *effects, answer):
    run = answered(chat, first_run(chat))
    do(run, "think", "go ahead", safe=True)
    for key in effects:
        do(run, key)
    begin(run, "ship")
    crash(chat, run)
    return answered(chat, retry(chat), answer)


def test_a_retry_with_the_same_answer_replays_what_followed_it(chat):
    run = asked_again(chat, "charge", answer="Yes")
    assert [begin(run, key).done for key in ("think", "charge", "ship")] == [True, True, False]


def test_a_retry_with_another_answer_does_not_act_on_the_old_one(chat):
    run = asked_again(chat, answer="no")
    do(run, "think", "cancel it", safe=True)

    run = crash(chat, run)

    assert begin(run, "think", safe=True).result == "cancel it"
    do(run, "cancel")


def test_nor_on_an_earlier_answer_that_no_step_followed_at_once(chat):
    run = answered(chat, answered(chat, first_run(chat), "red"))
    do(run, "think", "order red", safe=True)
    begin(run, "order")
    crash(chat, run)

    run = answered(chat, answered(chat, retry(chat), "blue"))

    do(run, "think", "order blue", safe=True)


def test_effects_of_another_answer_are_neither_skipped_nor_repeated(chat):
    run = asked_again(chat, "charge", answer="yes, but two")
    do(run, "think", safe=True)
    with pytest.raises(Fenced):
        begin(run, "charge")
    assert "anything may have happened" in chat.shown()[-1]


@pytest.mark.parametrize("earlier_steps", [[], ["reserve"]])
def test_a_function_replays_what_followed_an_expired_question(chat, settings, earlier_steps):
    settings.AGENTS = {"assistant": Python.model_construct(kind="python", target="shop.answer", steps=True)}
    run = first_run(chat)
    for key in earlier_steps:
        do(run, key)
    finish([(run.lease_id, Question("Sure?", handle="h", expires_in=5))])
    chat.clock.advance(6)
    expire([run.turn_id])
    (run,) = chat.claim()
    do(run, "release")

    run = crash(chat, run)

    assert run.mode == "resume"
    with pytest.raises(Fenced):
        begin(run, "another release")


def test_a_batch_holds_only_a_few_long_results(chat):
    run, keys, long = first_run(chat), list("abcdef"), "x" * 1_000_000
    assert EndStep(key="a", result=long).size >= len(long)
    for key in keys:
        do(run, key, long)
    run = crash(chat, run)

    answers = perform([(run.lease_id, BeginStep(key=key)) for key in keys])

    assert [answer is SKIPPED for answer in answers] == [False] * 4 + [True] * 2
    assert begin(run, "f").result == long
