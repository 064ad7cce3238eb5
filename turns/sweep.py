"""Find everything that has run out of time. It needs no wake-up, and reads only rows that are overdue."""

from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from outbox.batch import together_or_singly
from outbox.expiry import expired_attempts, give_up, hopeless_messages
from outbox.models import ADAPTER
from outbox.outcomes import lapse_attempts
from turns.heartbeats import Role, last_seen, pull_agents
from turns.models import BackupStamp
from turns.recovery import expire, expired_leases, overdue_turns, recover

BATCH_SIZE = 250


def sweep(now: datetime) -> int:
    """Deal with up to a batch of each kind. Returns how many rows moved."""
    if BackupStamp.objects.exists():  # its rows are out of date: "never started" could be untrue
        return 0
    # A claim made through the API has lapsed only if the API was there to renew it.
    api_seen_at = last_seen(Role.WEB)
    had_its_chance = Q(expires_at__lt=api_seen_at) if api_seen_at else Q(pk__in=[])
    leases = expired_leases(now).filter(~Q(agent__in=pull_agents()) | had_its_chance)
    attempts = expired_attempts(now).filter(~Q(holder=ADAPTER) | had_its_chance)
    return (
        len(together_or_singly(expire, _some(overdue_turns(now))))
        + len(together_or_singly(recover, _some(leases)))
        + len(together_or_singly(lapse_attempts, _some(attempts)))
        + len(together_or_singly(give_up, hopeless_messages(now, BATCH_SIZE)))
    )


def _some(rows: QuerySet[Any]) -> list[str]:
    return list(rows.values_list("id", flat=True)[:BATCH_SIZE])
