import pytest

from outbox.base.errors import Fenced
from raven_reliability.agents.echo import Echo
from tests.factories import TurnFactory
from tests.harness.steps import check_in, claim, complete, deliver, emit, fresh, report, sends
from turns.lifecycle.leases import renew
from turns.models import Lease
from turns.operations.retry_and_cancel import cancel_turn, retry_turn
from turns.recovery.sweep import sweep
from turns.recovery.verdicts import hand_over, recover
from turns.runners.base import Failure, NotSent
from turns.runs.results import finish

pytestmark = pytest.mark.django_db

INTERRUPTED = ("awaiting_confirmation", "interrupted")


@pytest.fixture
def wait(clock):
    def advance(seconds):
        clock.advance(seconds)
        sweep(clock.now())

    return advance


def standing(turn):
    return fresh(turn).state, fresh(turn).reason


def test_a_renewed_lease_outlasts_its_period_with_no_overlap(clock, wait):
    TurnFactory.create_batch(2)
    (run,) = claim()
    for _ in range(9):
        wait(5)
        renew("holder-1", clock.now())
        assert not claim(holder="holder-2")
    assert complete(run)
    assert deliver() == [("reply", "done")]


def test_a_lapsed_holder_may_renew_until_recovery_closes_its_lease(clock):
    turn = TurnFactory()
    (run,) = claim()
    clock.advance(60)
    renew("holder-1", clock.now())
    assert recover([run.lease_id]) == []
    assert standing(turn) == ("running", "")


def test_a_replay_safe_turn_runs_again_first_and_its_old_holder_is_fenced_out(agent, clock, wait):
    agent()
    turn, _ = TurnFactory.create_batch(2)
    (old,) = claim()
    wait(16)
    (new,) = claim(holder="holder-2")
    assert (new.turn_id, new.run) == (turn.id, 1)
    renew("holder-1", clock.now())
    assert Lease.objects.get(id=old.lease_id).expires_at is None
    assert not complete(old, "stale")
    with pytest.raises(Fenced):
        check_in(old.lease_id, start=True)
    with pytest.raises(Fenced):
        emit(old.lease_id, "key", "stale", ())
    assert complete(new)
    assert deliver() == [("reply", "done")]


def test_any_other_started_turn_parks_and_tells_its_sender_while_the_queue_moves_on(wait, settings):
    turn, behind = TurnFactory.create_batch(2)
    claim()
    wait(16)
    assert standing(turn) == INTERRUPTED
    assert deliver() == [("notice", settings.NOTICES.interrupted)]
    assert [run.turn_id for run in claim()] == [behind.id]


@pytest.mark.parametrize(("handle", "mode"), [(None, "run"), ("task-1", "resume")])
def test_a_run_that_never_started_runs_again_and_one_with_a_handle_is_reattached(wait, monkeypatch, handle, mode):
    monkeypatch.setattr(Echo, "reattaches", True)
    monkeypatch.setattr(Echo, "says_start", True)
    TurnFactory()
    check_in(claim()[0].lease_id, start=False, handle=handle)
    wait(16)
    assert [(run.mode, run.handle) for run in claim()] == [(mode, handle)]


def test_a_parked_turn_takes_its_late_answer_and_no_other_write(wait):
    turn = TurnFactory()
    (run,) = claim()
    wait(16)
    assert finish([(run.lease_id, Failure("late"))]) == [False]
    assert complete(run, "late")
    assert standing(turn) == ("completed", "late")
    assert deliver()[1:] == [("reply", "late")]


@pytest.mark.parametrize("decision", [cancel_turn, retry_turn])
def test_a_late_answer_is_refused_once_a_person_has_decided(wait, decision):
    turn = TurnFactory()
    (run,) = claim()
    wait(16)
    decision(turn.id, 1)
    claim()
    wait(16)  # a retried turn is parked again, but on another run
    assert not complete(run, "late")
    assert ("reply", "late") not in deliver()


def test_five_lapses_fail_a_turn_and_free_its_queue(agent, clock, wait, settings):
    agent()
    turn, behind = TurnFactory.create_batch(2)
    for _ in range(5):
        assert [run.turn_id for run in claim()] == [turn.id]
        wait(16)
        clock.advance(16)
    assert standing(turn) == ("failed", "crash_loop")
    assert deliver() == [("notice", settings.NOTICES.crash_loop)]
    assert [run.turn_id for run in claim()] == [behind.id]


def test_shutdowns_do_not_count_as_crashes(agent):
    agent()
    turn = TurnFactory()
    for _ in range(6):
        hand_over([claim()[0].lease_id])
    assert standing(turn) == ("accepted", "")


def test_the_time_limit_counts_from_the_first_claim_and_no_restart_extends_it(agent, clock, wait, settings):
    agent("deadline_seconds = 30")
    turn = TurnFactory()
    wait(1000)
    assert claim()[0].seconds_left == 30
    wait(20)
    (run,) = claim()
    assert run.seconds_left == pytest.approx(10, abs=0.01)
    wait(11)
    assert standing(turn) == ("failed", "deadline")
    assert not complete(run)
    assert deliver() == [("notice", settings.NOTICES.deadline)]


def test_an_unreachable_agent_is_tried_only_within_the_time_limit(clock, wait):
    turn = TurnFactory()
    finish([(claim()[0].lease_id, NotSent("unreachable"))])
    assert not claim()
    clock.advance(1801)
    assert not claim()
    wait(0)
    assert standing(turn) == ("failed", "deadline")


@pytest.mark.parametrize("reason", ["never_started", "unconfirmed"])
def test_a_wait_ends_after_a_day_and_the_sender_is_told(wait, settings, reason):
    turn = TurnFactory()
    if reason == "unconfirmed":
        claim()
        wait(16)
        deliver()
    wait(86399)
    assert not fresh(turn).ended_at
    wait(2)
    assert standing(turn) == ("failed", reason)
    assert deliver() == [("notice", getattr(settings.NOTICES, reason))]


def test_a_worker_renews_a_long_run_and_stops_it_when_it_is_cancelled(agent, work):
    agent("replay_safe = false\ndelay_seconds = 3600", server="lease_seconds = 0.5")
    turn, behind = TurnFactory.create_batch(2)
    lease = work(Lease.objects.first)
    work(lambda: (fresh(lease).expires_at - lease.claimed_at).total_seconds() > 1.5)
    assert (standing(turn), standing(behind)) == (("running", ""), ("accepted", ""))
    cancel_turn(turn.id, 1)
    work(lambda: standing(behind) == ("running", ""))
    assert fresh(lease).outcome == "cancelled"


@pytest.mark.parametrize(
    ("claimed", "judged", "state"), [("false", "true", INTERRUPTED[0]), ("true", "false", "accepted")]
)
def test_a_run_is_judged_by_the_policy_under_which_it_was_claimed(agent, wait, claimed, judged, state):
    agent(f"replay_safe = {claimed}")
    turn = TurnFactory()
    claim()
    agent(f"replay_safe = {judged}")
    wait(16)
    assert fresh(turn).state == state


@pytest.mark.parametrize("in_flight", [False, True])
def test_a_retry_takes_back_the_unsent_notice_of_the_failure(in_flight):
    turn = TurnFactory()
    finish([(claim()[0].lease_id, Failure("no_stock"))])
    tries = sends() if in_flight else []
    retry_turn(turn.id, 1)
    for message in tries:
        report(message, "retry", retry_after=0.001)
    complete(*claim())
    assert deliver() == [("reply", "done")]


@pytest.mark.parametrize("reached", [True, False])
def test_only_a_turn_that_reached_its_agent_may_have_taken_effect(wait, reached):
    TurnFactory()
    (run,) = claim()
    reached or finish([(run.lease_id, NotSent("unreachable"))])
    wait(1801)
    assert ["taken effect" in text for _, text in deliver()] == [reached]
