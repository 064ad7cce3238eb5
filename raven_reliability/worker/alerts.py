"""Tell the operator's conversation about each incident, once, through the outbox."""

from contextlib import suppress
from datetime import datetime

from django.conf import settings

from outbox.base.errors import KeyReused
from outbox.messages.queueing import announce
from turns.models import Incident
from turns.monitoring.concerns import Concern, find_concerns
from turns.monitoring.overview import read_overview
from turns.recovery import hosts

LOOK_EVERY_SECONDS = 10
BLIP_SECONDS = 60  # a channel that is back by then wakes nobody
# Failures that nobody has cleared away must not hide new ones: after this long without one, their incident is over.
QUIET_SECONDS = 3600


def raise_alerts() -> None:
    """Safe on every worker at once, and across a crash: an incident's opening time is its message's key."""
    if not (alerts := settings.CONFIG.alerts):
        return
    overview = read_overview()
    live = [concern for concern in find_concerns(overview) if _is_live(concern, overview.now)]
    for key in set(Incident.objects.values_list("key", flat=True)) - {concern.key for concern in live}:
        if key.partition(":")[2] not in hosts.known_only_elsewhere():  # or that host would open it again, and say so
            Incident.objects.filter(key=key).delete()
    for concern in live:
        incident, _ = Incident.objects.get_or_create(key=concern.key, defaults={"opened_at": overview.now})
        text = f"raven-reliability: {concern.title}. {concern.cause} {concern.advice}"
        with suppress(KeyReused):  # said already, with the counts of that moment
            announce(
                alerts.channel, alerts.conversation, f"{incident.key} {incident.opened_at}", text, (), alerts.context
            )


def _is_live(concern: Concern, now: datetime) -> bool:
    if concern.kind in ("failed", "interrupted"):
        return (now - (concern.tally.latest_at or now)).total_seconds() < QUIET_SECONDS
    if concern.kind in ("held", "deaf"):
        return not concern.since or (now - concern.since).total_seconds() > BLIP_SECONDS
    return concern.kind not in ("paused", "restored", "no_worker")
