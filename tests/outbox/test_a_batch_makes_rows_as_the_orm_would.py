"""A batch goes round a model's constructor and its `save`, and must still give the same row."""

import pytest
from django.forms import model_to_dict

from outbox.db.batch import Batch
from outbox.models import Attempt, DeliveryRecord, Message
from tests.factories import TurnFactory
from turns.models import Lease, RemoteCancel, Turn


@pytest.mark.parametrize("model", [Attempt, DeliveryRecord, Lease, Message, RemoteCancel, Turn])
def test_it_has_the_same_defaults(model):
    assert model_to_dict(Batch().add(model, id="given")) == model_to_dict(model(id="given"))


def test_two_rows_share_neither_an_id_nor_a_json_value():
    first, second = Batch().add(DeliveryRecord), Batch().add(DeliveryRecord)

    assert first.id != second.id
    assert first.context is not second.context


def test_a_mistyped_column_is_refused():
    with pytest.raises(TypeError, match="Message has no column due"):
        Batch().add(Message, due=None)


def test_loading_the_same_row_again_keeps_its_change(db):
    stored = Turn.objects.filter(id=TurnFactory().id)
    batch = Batch()
    (turn,) = batch.load(stored)
    turn.reason = "changed"
    batch.load(stored)  # an evaluated query gives the same object again
    batch.flush()

    assert stored.get().reason == "changed"
