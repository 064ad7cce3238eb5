"""A delivery is settled from stored messages and from those in the batch. Which are which must not matter."""

import pytest

from outbox.db.transitions import transition
from outbox.messages.deliveries import lock_delivery, touch
from tests.harness.steps import complete, emit, fresh, report
from tests.outbox.moves import one_send, running_turn


@transition
def settle_again(batch, delivery_id):
    touch(batch, lock_delivery(batch, delivery_id).id)


@pytest.mark.parametrize(("earlier", "later"), [("http_400", "http_410"), ("http_410", "http_400")])
def test_it_keeps_its_code_when_settled_again(db, pull, earlier, later):
    run, delivery = running_turn()
    emit(run.lease_id, "key", "halfway", ())
    report(one_send(), "rejected", code=earlier)
    complete(run)
    report(one_send(), "rejected", code=later)
    assert fresh(delivery).code == later

    settle_again(delivery.id)
    assert fresh(delivery).code == later
