import pytest

from outbox.operations.deliveries import redeliver
from tests.factories import TurnFactory
from tests.fakes.chat import Editing
from tests.harness.steps import complete, deliver, report, sends
from tests.outbox.moves import lapse, one_send, queue, running_turn, state

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_writing_while_a_refused_send_is_in_flight_earns_one_try_at_once():
    queue()
    in_flight = one_send()
    TurnFactory()
    report(in_flight, "blocked", scope="conversation")
    report(one_send(), "blocked", scope="conversation")
    assert not sends()


@pytest.mark.parametrize("redelivered_first", [False, True])
def test_a_late_receipt_for_an_edit_of_a_deleted_placeholder_leaves_the_reply_owed(settings, clock, redelivered_first):
    settings.CHANNELS = {"shop": Editing(kind="editing", agent="assistant", placeholder_after_seconds=8)}
    run, delivery = running_turn()
    report(one_send(), receipt="eyes")
    clock.advance(8)
    report(one_send(), receipt="placeholder")
    complete(run)
    edit = one_send()
    clock.advance(60)
    lapse()
    clock.advance(60)
    report(one_send(), "rejected")
    assert deliver() == [("cleanup", "")] * 2

    if redelivered_first:
        redeliver(delivery.id)
    report(edit)
    if not redelivered_first:
        assert state(delivery) == "failed"
        redeliver(delivery.id)
    assert deliver() == [("reply", "done")]
