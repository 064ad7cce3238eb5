"""How long the turns of a killed worker wait to run again. The aim is 2 s."""

import os
import signal
import time

from tests.benchmarks.rig import DATABASES, median, preload, rig
from tests.fakes import agents
from tests.harness.waiting import until

IN_FLIGHT = 1000
CALLS = 50


def measure(postgres, runs):
    return {
        "pickup_seconds_with_a_15_second_lease": {db: median(runs, pickup, postgres, db) for db in DATABASES},
        "pickup_seconds_of_a_python_agent": {db: median(runs, pickup_calls, postgres, db) for db in DATABASES},
    }


def pickup_calls(postgres, database):
    """From kill -9 until the function has been entered again for every turn, in a new process."""
    agent = f'kind = "python"\ntarget = "{agents.__name__}:work"\nreplay_safe = true'
    with rig(postgres, database, concurrency=CALLS, agent=agent) as (service, _):
        service.start()
        for number in range(CALLS):
            service.say(f"wait {number}", conversation=str(number))
        until(lambda: len(agents.effects(service)) == CALLS)
        os.kill(*service.pids("workers"), signal.SIGKILL)
        killed = time.monotonic()
        until(lambda: len(agents.effects(service)) == 2 * CALLS)
        return time.monotonic() - killed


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
