"""The stored side of a channel's listener: who it is, how far it has read, and whether it can hear."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import F, Q

from outbox import clock
from outbox.errors import Fenced
from outbox.models import Channel
from turns.incoming import Known
from turns.models import Turn

MOST_TURNS_READ = 5000


def claim_listener(name: str, holder: str, now: datetime) -> bool:
    """Take or renew the claim. Two pollers would end each other's polls."""
    until = clock.after(now, settings.LEASE_SECONDS)
    clock_went_back = Q(listener_renewed_at__gt=until)
    free = Q(listener__in=["", holder]) | Q(listener_expires_at__lte=now) | clock_went_back
    claimable = Channel.objects.filter(Q() if connection.vendor == "sqlite" else free, name=name)  # it has one worker
    return bool(claimable.update(listener=holder, listener_renewed_at=now, listener_expires_at=until))


def release_listeners(holder: str) -> None:
    Channel.objects.filter(listener=holder).update(listener="", listener_expires_at=None)


def stored_cursor(name: str) -> Any:
    return Channel.objects.get(name=name).cursor


def note_heard(name: str, holder: str, cursor: Any, skipped: int) -> None:
    """Call after the messages are committed. A crash in between replays them, into the same dedupe."""
    changes = {"cursor": cursor} if cursor is not None else {}
    mine = Channel.objects.filter(name=name, listener=holder)
    if not mine.update(heard_at=clock.now(), deaf_code="", skipped_events=F("skipped_events") + skipped, **changes):
        raise Fenced("another worker listens now")


def note_deaf(name: str, holder: str, code: str) -> None:
    Channel.objects.filter(name=name, listener=holder).update(deaf_code=code)


def count_skipped(name: str, skipped: int) -> None:
    Channel.objects.filter(name=name).update(skipped_events=F("skipped_events") + skipped)


def known_conversations(name: str, seconds: float, limit: int) -> list[Known]:
    recent = Turn.objects.filter(channel__name=name, accepted_at__gte=clock.after(clock.now(), -seconds))
    latest: dict[str, str] = {}
    for conversation, turn in recent.order_by("-accepted_at").values_list("conversation", "id")[:MOST_TURNS_READ]:
        if len(latest) < limit:
            latest.setdefault(conversation, turn)
    turns = Turn.objects.filter(id__in=latest.values()).order_by("-accepted_at")
    return [Known(*row) for row in turns.values_list("conversation__address", "message_id", "delivery__context")]
