"""Check that a transition does to a batch what it would do to each item in turn."""

from django.db import transaction

from outbox.models import Attempt, Conversation, DeliveryRecord, Message
from outbox.transport import ORDERED
from turns.models import Lease, Step, Turn

OF_A_TURN = ("message_id", "phase", "reason", "runs", "ahead", "started", "handle", "question", "answer__text", "reply")


def together(transition, items):
    """Give `transition` the items in one call, and return its answers."""
    if len(items) < 2:
        return transition(items) if items else []
    with transaction.atomic():
        singly = [answer for item in items for answer in transition([item])]
        expected = _stored()
        transaction.set_rollback(True)
    answers = transition(items)
    for table, rows in _stored().items():
        assert rows == expected[table], f"{table}: together {rows}, but one at a time {expected[table]}"
    assert list(map(_gist, answers)) == list(map(_gist, singly)), f"together {answers}, but singly {singly}"
    return answers


def _gist(answer):
    return answer if isinstance(answer, bool) else type(answer)


def _stored():
    """Leaves out new ids and instants, which differ between any two runs."""
    in_order = ("conversation__address", "number")
    said = Message.objects.filter(type__in=ORDERED).order_by(*in_order)
    return {
        "conversations": sorted(Conversation.objects.values_list("address", "queued_turns")),
        "turns": list(Turn.objects.order_by(*in_order).values_list(*OF_A_TURN)),
        "leases": list(Lease.objects.order_by("id").values_list("outcome", "code")),
        "steps": sorted(Step.objects.values_list("id", "number", "lease_id", "passed", "result")),
        "deliveries": sorted(DeliveryRecord.objects.values_list("state", "code", "ended", "attempts")),
        "messages": list(said.values_list("conversation__address", "type", "part", "state", "final", "unknowns")),
        "attempts": list(Attempt.objects.order_by("id").values_list("outcome", "code", "is_posting")),
    }
