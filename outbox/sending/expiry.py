"""The outbox's share of the sweep: attempts whose holder vanished, and messages that we have tried for too long."""

from collections.abc import Sequence
from datetime import datetime

from django.conf import settings
from django.db.models import Q, QuerySet

from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.messages.deliveries import GAVE_UP, fail
from outbox.models import Attempt, Channel, Message


def expired_attempts(now: datetime) -> QuerySet[Attempt]:
    return Attempt.objects.filter(expires_at__lte=now)


def hopeless_messages(now: datetime) -> QuerySet[Message]:
    too_old = Q(pk__in=[])
    for channel in Channel.objects.filter(name__in=settings.CHANNELS):
        too_old |= Q(channel=channel, queued_at__lte=clock.after(now, -channel.transport.give_up_after_seconds))
    return Message.objects.filter(too_old, state=Message.State.PENDING)


@transition
def give_up(batch: Batch, message_ids: Sequence[str]) -> list[Message]:
    given_up = []
    for message in sorted(batch.lock_rows(Message, message_ids), key=lambda message: message.number):
        too_old = clock.after(batch.now, -batch.channels[message.channel_id].transport.give_up_after_seconds)
        if message.state == Message.State.PENDING and message.queued_at and message.queued_at <= too_old:
            fail(batch, message, GAVE_UP)
            given_up.append(message)
    return given_up
