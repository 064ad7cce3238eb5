"""Acceptance over HTTP, beside a bare django-ninja endpoint that does one insert, on granian and the same database."""

import subprocess
import sys
import time

from tests.benchmarks.rig import DATABASES, median, message, post_all, processor_seconds, rig
from tests.harness.waiting import until

REQUESTS, WARM_UP, CLIENTS = 3000, 400, 32
BARE_THREADS = 4  # more make it slower


def measure(postgres, runs):
    return {"accepted_per_second": {database: median(runs, compare, postgres, database) for database in DATABASES}}


def compare(postgres, database):
    """With no worker, which would take half of a two-core machine from one side only."""
    with rig(postgres, database) as (service, _):
        ours, our_cpu = _rate(service.start("--only", "web"))
        assert service.rows("SELECT count(*) FROM turns_turn") == [(WARM_UP + REQUESTS,)]
        service.kill()
        server = [sys.executable, "-m", "granian", "tests.benchmarks.bare:application", "--interface", "wsgi"]
        options = ["--no-log", "--port", str(service.port), "--blocking-threads", str(BARE_THREADS)]
        service.process = subprocess.Popen([*server, *options, "--backpressure", "4096"], env=service.env)
        until(lambda: service.answers("/api/v1/openapi.json"))
        bare, bare_cpu = _rate(service)
    return {"ours": ours, "bare": bare, "ratio": ours / bare, "cpu_ms": our_cpu, "bare_cpu_ms": bare_cpu}


def _rate(service):
    """Requests a second, and the milliseconds of the server's CPU for each."""
    messages, url = [message(number, 200) for number in range(WARM_UP + REQUESTS)], f"{service.url}/api/v1/turns"
    post_all(url, messages[:WARM_UP], CLIENTS)
    began, used = time.monotonic(), processor_seconds(service)
    post_all(url, messages[WARM_UP:], CLIENTS)
    return REQUESTS / (time.monotonic() - began), (processor_seconds(service) - used) * 1000 / REQUESTS
