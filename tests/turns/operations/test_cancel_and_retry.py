import pytest

from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, deliver, fresh

pytestmark = pytest.mark.django_db


@pytest.fixture
def ask(api):
    def post(action, turn, runs):
        response = api("POST", f"/turns/{turn.id}/{action}", {"runs": runs})
        return (
            (response.json()["state"], response.json()["runs"]) if response.status_code == 200 else response.status_code
        )

    return post


def test_cancel_fences_the_run_tells_the_sender_once_and_frees_the_queue(ask, settings):
    turn, behind = TurnFactory.create_batch(2)
    (run,) = claim()
    assert ask("cancel", turn, 1) == ask("cancel", turn, 1) == ("cancelled", 1)
    assert not complete(run)
    assert deliver() == [("notice", settings.NOTICES.cancelled)]
    assert [run.turn_id for run in claim()] == [behind.id]


def test_a_retry_is_a_new_run_at_the_queues_tail_with_a_whole_time_limit(ask, clock):
    turn, behind = TurnFactory.create_batch(2)
    claim()
    clock.advance(1000)
    ask("cancel", turn, 1)
    deliver()
    assert ask("retry", turn, 1) == ("accepted", 2)
    assert fresh(turn).delivery.state == "open"
    (first,) = claim()
    complete(first, "first")
    (second,) = claim()
    complete(second, "second")
    assert (first.turn_id, second.turn_id, second.seconds_left) == (behind.id, turn.id, 1800)
    assert deliver() == [("reply", "first"), ("reply", "second")]


def test_a_repeated_request_never_touches_a_later_run(ask):
    turn = TurnFactory()
    ask("cancel", turn, 1)
    ask("retry", turn, 1)
    assert ask("cancel", turn, 1) == ("accepted", 2)
    ask("cancel", turn, 2)
    assert ask("retry", turn, 1) == ("cancelled", 2)


def test_the_wrong_state_or_a_run_to_come_is_a_conflict(ask):
    turn = TurnFactory()
    assert ask("retry", turn, 1) == ask("cancel", turn, 2) == 409
    complete(*claim())
    assert ask("retry", turn, 1) == ask("cancel", turn, 1) == 409
    assert fresh(turn).state == "completed"
