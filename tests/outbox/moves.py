"""Steps that the outbox's tests share."""

from outbox.db import clock
from outbox.ids import new_id
from outbox.messages.queueing import announce
from outbox.models import DeliveryRecord
from outbox.sending.expiry import expired_attempts
from outbox.sending.outcomes import lapse_attempts
from tests.factories import TurnFactory
from tests.harness.steps import claim, fresh, sends

OTHER_TOKEN = "token-of-another-client-0123456789"


def queue(text="hello", conversation="c1", **context):
    return announce("shop", conversation, new_id(), text, (), context)


def running_turn():
    """Returns its run and its delivery."""
    turn = TurnFactory()
    (run,) = claim()
    return run, DeliveryRecord.objects.get(turn_id=turn.id)


def one_send():
    (message,) = sends()
    return message


def state(delivery):
    return fresh(delivery).state


def lapse():
    return lapse_attempts(list(expired_attempts(clock.now()).values_list("id", flat=True)))
