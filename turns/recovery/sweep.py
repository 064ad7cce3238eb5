"""Find everything that has run out of time. It needs no wake-up, and reads only rows that are overdue."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import Any

from django.conf import settings
from django.db.models import Exists, F, OuterRef, Q, QuerySet

from outbox.db import clock
from outbox.db.isolation import BATCH_SIZE, SetAside, together_or_singly, update_unlocked, within_size
from outbox.db.sql import OctetLength
from outbox.models import ADAPTER, Attempt
from outbox.sending.expiry import expired_attempts, give_up, hopeless_messages
from outbox.sending.outcomes import lapse_attempts
from outbox.sending.resending import take_signs, with_a_sign
from turns.lifecycle import agent_holds
from turns.lifecycle.leases import open_leases
from turns.models import BackupStamp
from turns.queries import ANY_TO_SWEEP
from turns.recovery import hosts
from turns.recovery.heartbeats import Role, last_seen, pull_agents
from turns.recovery.verdicts import expire, expired_leases, overdue_turns, recover

# While the API is down, a pull worker cannot hand in its answer. Its deadline waits this long for the API.
API_PATIENCE_SECONDS = 600

unmovable = SetAside()


def sweep(now: datetime) -> int:
    """Deal with up to a batch of each kind, the longest overdue first. Returns how many rows were tried."""
    patience = min((one.give_up_after_seconds for one in settings.CHANNELS.values()), default=0)
    if not ANY_TO_SWEEP(now=now, queued_by=clock.after(now, -patience))[0][0]:
        return 0
    if BackupStamp.objects.exists():  # its rows are out of date: "never started" could be untrue
        return 0
    # A claim made through the API has lapsed only if the API was there to renew it.
    api_seen_at, pulled = last_seen(Role.WEB), Q(agent__in=pull_agents())
    had_its_chance = Q(expires_at__lt=api_seen_at) if api_seen_at else Q(pk__in=[])
    leases = expired_leases(now).filter(~pulled | had_its_chance)
    attempts = expired_attempts(now).filter(~Q(holder=ADAPTER) | had_its_chance)

    api_gone_at = max(api_seen_at or now, clock.after(now, -API_PATIENCE_SECONDS))
    unheard = Q(report_by__gt=now) | (pulled & Q(turn__deadline_at__gt=api_gone_at))
    turns = overdue_turns(now).exclude(Exists(open_leases().filter(unheard, turn=OuterRef("pk"))))

    # Another host may have agents and channels that we do not. Their work is left to it.
    unknown = hosts.unknown_channels()
    leases = leases.filter(agent__in=settings.AGENTS).exclude(turn__channel__in=unknown)
    attempts = attempts.exclude(message__channel__in=unknown)
    turns = turns.filter(agent__in=settings.AGENTS).exclude(channel__in=unknown)
    to_hold = agent_holds.turns_to_hold().exclude(channel__in=unknown)
    to_release = agent_holds.turns_to_release().exclude(channel__in=unknown)
    return (
        _move(agent_holds.hold_turns, to_hold, OctetLength("text"))
        + _move(expire, turns.order_by("deadline_at"), OctetLength("text"))
        + _move(recover, leases.order_by("expires_at"), OctetLength("turn__text"))
        + _move(lapse_attempts, attempts.order_by("expires_at"), F("message__size"))
        + _move(give_up, hopeless_messages(now).order_by("channel", "queued_at"), F("size"))
        + _move(take_signs, with_a_sign(), F("size"))
        + _move(agent_holds.release_turns, to_release.order_by("agent", "accepted_at"), OctetLength("text"))
    )


def cut_short(holder: str, now: datetime) -> bool:
    """Let the claims of a worker that is proved dead lapse now. Returns whether it had any."""
    leases = open_leases().filter(holder=holder)
    attempts = Attempt.objects.filter(holder=holder, expires_at__isnull=False)
    if not (leases.exists() or attempts.exists()):
        return False
    if not BackupStamp.objects.exists():
        update_unlocked(leases.filter(expires_at__gt=now), expires_at=now)
        known = attempts.exclude(message__channel__in=hosts.unknown_channels())
        _move(partial(lapse_attempts, early=True), known.order_by("expires_at"), F("message__size"))
    return True


def _move(change: Callable[[Sequence[str]], list[Any]], rows: QuerySet[Any], size: Any) -> int:
    """A row that fails, or is locked, is set aside, so that it cannot keep the others out of the batch."""
    found = rows.exclude(id__in=unmovable.ids()).values_list("id", size)[:BATCH_SIZE]
    ids = [pk for pk, _ in within_size(found, itemgetter(1))]

    def move(some: list[str]) -> list[str]:
        if not change(some):
            for pk in some:
                unmovable.add(pk)
        return some

    together_or_singly(move, ids, lambda pk, _: unmovable.add(pk))
    return len(ids)
