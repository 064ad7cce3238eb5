"""How long the turns of a killed worker wait for its replacement."""

import os
import signal
import time

from tests.benchmarks.rig import DATABASES, median, preload, rig
from tests.harness.waiting import until

IN_FLIGHT = 1000


def measure(postgres, runs):
    return {"pickup_seconds_with_a_15_second_lease": {db: median(runs, pickup, postgres, db) for db in DATABASES}}


def pickup(postgres, database):
    """From kill -9, just after a renewal, until every turn is running again."""
    with rig(postgres, database, delay_seconds=600) as (service, _):
        preload(service, IN_FLIGHT, IN_FLIGHT)
        service.start()

        def leases():
            time.sleep(0.05)
            return service.rows("SELECT count(*), min(expires_at) FROM turns_lease")[0]

        until(lambda: leases()[0] == IN_FLIGHT)
        before = leases()
        until(lambda: leases() != before)
        os.kill(*service.pids("workers"), signal.SIGKILL)
        killed = time.monotonic()
        until(lambda: leases()[0] == 2 * IN_FLIGHT)
        return time.monotonic() - killed
