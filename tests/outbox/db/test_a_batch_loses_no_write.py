"""Whatever a transition does to a row is written, or raises."""

from datetime import timedelta

import pytest
from django.db.models import Model
from django.forms import model_to_dict

from outbox.db.tracking import Misuse
from outbox.db.transitions import transition
from outbox.models import Attempt, Channel, Conversation, DeliveryRecord, Message
from tests.factories import TurnFactory
from tests.harness.steps import claim, fresh
from turns.lifecycle.leases import close_lease
from turns.lifecycle.locking import lock_leases, lock_turns
from turns.lifecycle.states import Phase, move
from turns.models import Lease, Turn

pytestmark = pytest.mark.django_db


def in_a_batch(change):
    return transition(change)()


@pytest.mark.parametrize("model", [Attempt, DeliveryRecord, Lease, Message, Turn])
def test_the_quick_constructor_makes_what_djangos_would(model):
    plain = object.__new__(model)
    Model.__init__(plain, id="given")
    assert model_to_dict(model(id="given")) == model_to_dict(plain)
    with pytest.raises(TypeError):
        model(stat=3)


def test_two_rows_share_neither_an_id_nor_a_json_value():
    first, second = DeliveryRecord(), DeliveryRecord()
    assert first.id != second.id
    assert first.context is not second.context


def test_a_lease_can_be_closed_and_the_next_opened():
    TurnFactory()
    (run,) = claim()

    @in_a_batch
    def _(batch):
        ((old, _),) = lock_leases(batch, [run.lease_id])
        kept = ("turn_id", "conversation_id", "agent", "run", "claimed_at", "expires_at")
        batch.add(Lease(**{name: getattr(old, name) for name in kept}))
        close_lease(batch, old, "reattach")

    assert Lease.objects.filter(expires_at__isnull=False).exclude(id=run.lease_id).count() == 1


@pytest.mark.parametrize("order", [1, -1])
def test_one_turn_can_end_and_the_next_run(order):
    first, second = TurnFactory.create_batch(2)
    claim()

    @in_a_batch
    def _(batch):
        lock_turns(batch, [first.id, second.id][::order])
        move(batch, batch.get(Turn, second.id), Phase.RUNNING)
        move(batch, batch.get(Turn, first.id), Phase.COMPLETED)

    assert (fresh(first).state, fresh(second).state) == ("completed", "running")


def test_a_deferred_column_is_written():
    turn = TurnFactory()

    @in_a_batch
    def _(batch):
        batch.lock([turn.conversation_id])
        (held,) = batch.load(Turn.objects.defer("reply", "handle"))
        held.reply, held.handle = "changed", {"a": 1}

    assert (fresh(turn).reply, fresh(turn).handle) == ("changed", {"a": 1})


@pytest.mark.parametrize("flushed", [False, True])
def test_json_that_is_changed_in_place_is_written(flushed):
    turn = TurnFactory(context={"deep": {"a": 0}})

    @in_a_batch
    def _(batch):
        (delivery,) = batch.lock_rows(DeliveryRecord, [turn.delivery_id])
        if flushed:
            delivery.attempts += 1
            batch.flush()
        delivery.context["deep"]["a"] = False

    assert fresh(turn).delivery.context["deep"]["a"] is False


def test_loading_the_same_row_again_keeps_its_change():
    stored = Turn.objects.filter(id=(turn := TurnFactory()).id)

    @in_a_batch
    def _(batch):
        batch.lock([turn.conversation_id])
        batch.load(stored)[0].reply = "changed"
        batch.load(stored)

    assert stored.get().reply == "changed"


def through_a_relation(batch, turn):
    lock_turns(batch, [turn.id])[0].delivery.code = "lost"


def without_the_lock(batch, turn):
    batch.get(Turn, turn.id).deadline_at += timedelta(seconds=1)


def a_channel_without_its_lock(batch, turn):
    batch.channels[turn.channel_id].paused = True


def read_before_the_lock(batch, turn):
    batch.get(Conversation, turn.conversation_id)
    batch.lock([turn.conversation_id])


def a_move_that_is_not_in_the_table(batch, turn):
    move(batch, lock_turns(batch, [turn.id])[0], Phase.COMPLETED)


@pytest.mark.parametrize(
    "mistake",
    [
        through_a_relation,
        without_the_lock,
        a_channel_without_its_lock,
        read_before_the_lock,
        a_move_that_is_not_in_the_table,
    ],
)
def test_a_mistake_raises_and_changes_nothing(mistake):
    turn = TurnFactory()
    with pytest.raises(Misuse):
        transition(mistake)(turn)
    assert (fresh(turn).deadline_at, Channel.objects.get().paused) == (turn.deadline_at, False)
