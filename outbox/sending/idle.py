"""Keep the hold of a channel that has nothing to send true. Otherwise its messages are its probes."""

from datetime import datetime

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet

from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.models import Channel, Message
from outbox.sending.holds import hold_channel, release_channel
from outbox.transport import Outcome


def channels_to_probe() -> QuerySet[Channel]:
    watched = [name for name, transport in settings.CHANNELS.items() if transport.probe_every_seconds]
    return _idle().filter(Q(held_at__isnull=False) | Q(name__in=watched), name__in=settings.CHANNELS).defer("cursor")


@transition
def record_probe(batch: Batch, channel_id: int, held_at: datetime | None, trouble: Outcome | None) -> None:
    """A probe speaks only for the state that it was made in. Where only a send can tell, the next one will."""
    channel = batch.lock_channel(channel_id)
    if channel.held_at != held_at or not _idle().filter(id=channel_id).exists():
        return
    if trouble:
        hold_channel(batch, channel, trouble)
    elif channel.held_at:
        release_channel(batch, channel)


def _idle() -> QuerySet[Channel]:
    return Channel.objects.filter(~Exists(Message.objects.filter(channel=OuterRef("pk"), queued_at__isnull=False)))
