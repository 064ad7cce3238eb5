"""Many slow turns at once: how long they take, and the memory of the whole service."""

import time

from tests.benchmarks.rig import DATABASES, median, megabytes, message, post_all, rig

AGENT_SECONDS = 5


def measure(postgres, runs):
    return {"1000_turns_of_5_seconds": {database: median(runs, burst, postgres, database) for database in DATABASES}}


def burst(postgres, database, count=1000):
    with rig(postgres, database, delay_seconds=AGENT_SECONDS) as (service, sink):
        service.start()
        post_all(f"{service.url}/api/v1/turns", (message(number, count) for number in range(count)))
        accepted, peak = time.time(), 0
        while len(sink.arrivals) < count and time.time() < accepted + 120:
            peak = max(peak, megabytes(service))
            time.sleep(0.5)
        ended = sink.wait_for(count)
        sink.check(count, count)
        return {"times_the_agents_own": (ended - accepted) / AGENT_SECONDS, "megabytes": peak}
