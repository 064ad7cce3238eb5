"""The stored side of a channel's listener: who it is, how far it has read, and whether it can hear."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db.models import F, Q

from outbox.base.errors import Fenced
from outbox.db import clock
from outbox.db.batch import Batch
from outbox.db.transitions import transition
from outbox.ids import digest
from outbox.messages.conversations import channel_named
from outbox.models import Channel, Message
from turns.intake.incoming import Heard, Incoming, Known, heard
from turns.models import DeferredMessage, Turn

MOST_TURNS_READ = 5000


def claim_listener(name: str, holder: str, now: datetime) -> bool:
    """Take or renew the claim. Two pollers would end each other's polls."""
    until = clock.after(now, settings.LEASE_SECONDS)
    clock_went_back = Q(listener_renewed_at__gt=until)
    free = Q(listener__in=["", holder]) | Q(listener_expires_at__lte=now) | clock_went_back
    claimable = Channel.objects.filter(free, name=name)
    return bool(claimable.update(listener=holder, listener_renewed_at=now, listener_expires_at=until))


def release_listeners(holder: str) -> None:
    Channel.objects.filter(listener=holder).update(listener="", listener_expires_at=None)


def stored_cursor(name: str) -> Any:
    return Channel.objects.get(name=name).cursor


def store_cursor(name: str, holder: str, cursor: Any) -> None:
    if not Channel.objects.filter(name=name, listener=holder).update(cursor=cursor):
        raise Fenced("another worker listens now")


def defer(name: str, messages: Sequence[Incoming]) -> None:
    """Each is dated, so that it cannot answer a question that is asked while it waits."""
    channel, now = Channel.objects.get(name=name), clock.now()
    dated = [Heard(**dict(one) | {"written_at": getattr(one, "written_at", None) or now}) for one in messages]
    rows = [
        DeferredMessage(channel=channel, key_digest=_key(channel, one), message=one.model_dump(mode="json"))
        for one in dated
    ]
    DeferredMessage.objects.bulk_create(rows, ignore_conflicts=True)


def deferred(name: str) -> list[Incoming]:
    stored = DeferredMessage.objects.filter(channel__name=name).order_by("id").values_list("message", flat=True)
    return [Heard(**message | {"channel": name}) for message in stored]


def forget_deferred(name: str, messages: Sequence[Incoming]) -> None:
    channel = Channel.objects.get(name=name)
    DeferredMessage.objects.filter(key_digest__in=[_key(channel, message) for message in messages]).delete()


def _key(channel: Channel, message: Incoming) -> str:
    edit = [change, message.text] if (change := heard(message).change) else []
    # Part of an album, or a forward, may be overheard at first, and come again once it turns out to be for us.
    ours = ["addressed"] if heard(message).addressed and (heard(message).album or message.quotes) else []
    return digest(channel.id, message.conversation, message.message_id, *edit, *ours)


def note_heard(name: str, holder: str, cursor: Any, skipped: int) -> None:
    """Call in the messages' commit, or after it. A crash in between replays them, into the same dedupe."""
    changes = {"cursor": cursor} if cursor is not None else {}
    mine = Channel.objects.filter(name=name, listener=holder)
    if not mine.update(heard_at=clock.now(), deaf_code="", skipped_events=F("skipped_events") + skipped, **changes):
        raise Fenced("another worker listens now")


def note_deaf(name: str, holder: str, code: str) -> None:
    Channel.objects.filter(name=name, listener=holder).update(deaf_code=code)


def count_skipped(name: str, skipped: int) -> None:
    Channel.objects.filter(name=name).update(skipped_events=F("skipped_events") + skipped)


@transition
def count_ignored(batch: Batch, name: str, count: int) -> None:
    channel = batch.lock_channel(channel_named(batch, name).id)
    channel.ignored_messages, channel.ignored_at = channel.ignored_messages + count, batch.now


def known_conversations(name: str, seconds: float, limit: int) -> list[Known]:
    recent = Turn.objects.filter(channel__name=name, accepted_at__gte=clock.after(clock.now(), -seconds))
    latest: dict[str, str] = {}
    for conversation, turn in recent.order_by("-accepted_at").values_list("conversation", "id")[:MOST_TURNS_READ]:
        if len(latest) < limit:
            latest.setdefault(conversation, turn)
    turns = Turn.objects.filter(id__in=latest.values()).order_by("-accepted_at")
    return [Known(*row) for row in turns.values_list("conversation__address", "message_id", "delivery__context")]


def open_questions(keys: Sequence[str]) -> set[str]:
    wanted = Message.objects.filter(showing=Message.Showing.LIVE, number__gt=F("delivery__withdrawn_through"))
    return set(wanted.filter(id__in=keys).values_list("id", flat=True))
