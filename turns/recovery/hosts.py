"""Hosts on one database may have different configurations. Each process's heartbeat says what it knows of."""

from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from outbox.db import clock
from outbox.models import Channel
from turns.models import Heartbeat

LIVE_SECONDS = 60  # a host that is only restarting still counts


def own_knowledge() -> dict[str, Any]:
    return {
        "agent": {name: one.kind for name, one in settings.AGENTS.items()},
        "channel": {name: one.kind for name, one in settings.CHANNELS.items()},
        "retention": dict(settings.RETENTION),
    }


def live() -> QuerySet[Heartbeat]:
    return Heartbeat.objects.filter(stopped=False, seen_at__gt=clock.after(clock.now(), -LIVE_SECONDS))


def longest_retention(key: str) -> float:
    theirs = (knows.get("retention", {}).get(key, 0) for knows in live().values_list("knows", flat=True))
    return float(max([getattr(settings.RETENTION, key), *theirs]))


def knowing(table: str, name: str, kind: str | None = None) -> list[Heartbeat]:
    """The live processes that have this "agent" or "channel"."""
    return [beat for beat in live() if (theirs := beat.knows.get(table, {}).get(name)) and kind in (None, theirs)]


def known_only_elsewhere() -> set[str]:
    """The names of the agents and channels that a live process has, and we do not."""
    ours, theirs = own_knowledge(), live().values_list("knows", flat=True)
    return {
        name for knows in theirs for table in ("agent", "channel") for name in knows.get(table, {}) - ours[table].keys()
    }


def unknown_channels() -> list[int]:
    return list(Channel.objects.exclude(name__in=settings.CHANNELS).values_list("id", flat=True))
