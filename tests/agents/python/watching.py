from contextlib import suppress

import psutil

from tests.harness.service import is_alive
from turns.models import Lease


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found += [pid] if is_alive(psutil.Process(pid)) else []
    return found


def outcomes(turn):
    """How each of its leases has ended, and why."""
    closed = Lease.objects.filter(turn=turn.id, closed_at__isnull=False)
    return list(closed.order_by("claimed_at").values_list("outcome", "code"))
