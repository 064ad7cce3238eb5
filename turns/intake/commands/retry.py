"""`/retry` and `/resend`."""

from django.conf import settings
from django.db.models import Exists, OuterRef, Q

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.models import DeliveryRecord, FileUse, Message
from outbox.operations.deliveries import queue_unsent
from outbox.transport import ORDERED, MessageType
from turns.intake.commands.reach import Reach, load
from turns.lifecycle import endings
from turns.lifecycle.locking import delivery_of, merged_turns, transport_of
from turns.lifecycle.quoting import quoted
from turns.lifecycle.states import CAN_RETRY, Phase, can_retry
from turns.models import Turn

RETRY_WITHIN_SECONDS = 86400
WORDS = ORDERED - {MessageType.CLEAR}


def retry(batch: Batch, reach: Reach) -> str:
    """A /retry that comes twice, or just after a late answer, finds that turn again and goes no further back."""
    recent = Q(ended_at=None) | Q(ended_at__gt=clock.after(batch.now, -RETRY_WITHIN_SECONDS))
    dealt_with = Q(runs__gt=1) | Q(phase=Phase.COMPLETED_LATE)
    for turn in load(batch, reach.own().filter((CAN_RETRY & recent) | dealt_with), 1):
        if can_retry(turn, delivery_of(batch, turn)) and reach.own().filter(recent, id=turn.id).exists():
            if turn.agent not in settings.AGENTS:
                _hand_on(batch, turn, transport_of(batch, turn).agent)
            endings.retry(batch, turn)
            return _trying_again(batch, turn)
    return str(settings.NOTICES.nothing_to_retry)


def resend(batch: Batch, reach: Reach) -> str:
    """The reply is answer enough, unless it goes to another thread."""
    failed = Message.objects.filter(delivery__state=DeliveryRecord.State.FAILED, state="failed", type__in=WORDS)
    undelivered = reach.own().filter(delivery__failed_at__isnull=False, delivery__erased=False)
    for turn in load(batch, undelivered.filter(Exists(failed.filter(delivery=OuterRef("delivery")))), 1):
        queue_unsent(batch, delivery_of(batch, turn))
        here = turn.conversation_id == reach.conversation_id
        return "" if here else _trying_again(batch, turn)
    return str(settings.NOTICES.nothing_to_resend)


def _hand_on(batch: Batch, turn: Turn, agent: str) -> None:
    """That agent's pull workers have to read the run's files."""
    turn.agent, deliveries = agent, [one.delivery_id for one in (turn, *merged_turns(batch, turn))]
    FileUse.objects.filter(delivery__in=deliveries).update(agent=agent)


def _trying_again(batch: Batch, turn: Turn) -> str:
    return str(settings.NOTICES.retrying).replace("{message}", quoted(batch, [turn]))
