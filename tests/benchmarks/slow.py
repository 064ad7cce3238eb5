"""Many slow turns at once: how long they take, and the memory of the whole service."""

import time

from tests.benchmarks.peers import PEERS, accept_path, peer_rig
from tests.benchmarks.rig import DATABASES, median, megabytes, message, post_all, preload, rig
from tests.harness.waiting import until

AGENT_SECONDS = 5
CROWD_SECONDS = 20  # longer than a lease, so every one must be renewed


def measure(postgres, runs):
    names = (*DATABASES, *PEERS)
    return {"1000_turns_of_5_seconds": {name: median(runs, burst, postgres, name) for name in names}}


def measure_crowd(postgres, runs):
    return {"10000_slow_turns": {database: median(runs, crowd, postgres, database) for database in DATABASES}}


def burst(postgres, name, count=1000):
    with (peer_rig if name in PEERS else rig)(postgres, name, delay_seconds=AGENT_SECONDS) as (service, sink):
        service.start()
        post_all(service.url + accept_path(name), (message(number, count) for number in range(count)))
        accepted = time.time()
        peak = _peak_until_answered(service, sink, count)
        return {"times_the_agents_own": (sink.wait_for(count) - accepted) / AGENT_SECONDS, "megabytes": peak}


def crowd(postgres, database, count=10_000):
    with rig(postgres, database, delay_seconds=CROWD_SECONDS, concurrency=count) as (service, sink):
        preload(service, count, count)
        service.start()
        running = "SELECT count(*) FROM turns_lease WHERE expires_at IS NOT NULL"
        until(lambda: time.sleep(0.2) or service.rows(running) == [(count,)], what="all to run at once")
        peak = _peak_until_answered(service, sink, count)
        ((leases,),) = service.rows("SELECT count(*) FROM turns_lease")
        return {"leases_lost": leases - count, "megabytes": peak}


def _peak_until_answered(service, sink, count):
    peak, give_up_at = 0, time.monotonic() + 180
    while len(sink.arrivals) < count and time.monotonic() < give_up_at:
        peak = max(peak, megabytes(service))
        time.sleep(0.5)
    sink.check(count, count)
    return peak
