"""What waiting long polls cost acceptance."""

import json
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from tests.benchmarks.rig import DATABASES, HEADERS, median, message, post_all, rig

POLLS = 100
REQUESTS = 1500
IDLE_AGENT = 'agents = ["idle"]\n[agents.idle]\nkind = "pull"'


def measure(postgres, runs):
    return {"acceptance_with_100_long_polls": {db: median(runs, compare, postgres, db) for db in DATABASES}}


def compare(postgres, database):
    """Without polls, with them, and without again, so that the table's growth favours neither."""
    with rig(postgres, database, extra=IDLE_AGENT) as (service, _):
        service.start("--only", "web")
        before = acceptance_rate(service, 0)
        with ExitStack() as polls:
            for _ in range(POLLS):
                poll = polls.enter_context(closing(HTTPConnection("127.0.0.1", service.port)))
                poll.request("POST", "/api/v1/leases", json.dumps({"agent": "idle", "wait": 30}), HEADERS)
            time.sleep(1)
            beside_polls = acceptance_rate(service, 1)
        service.restart("--only", "web")  # or the abandoned polls would go on waiting
        alone = (before + acceptance_rate(service, 2)) / 2
        return {"per_second_alone": alone, "per_second": beside_polls, "ratio": beside_polls / alone}


def acceptance_rate(service, round_number):
    messages = [message(round_number * REQUESTS + number, 200) for number in range(REQUESTS)]
    post_all(f"{service.url}/api/v1/turns", messages[:200])  # warms up
    began = time.monotonic()
    post_all(f"{service.url}/api/v1/turns", messages[200:])
    return len(messages[200:]) / (time.monotonic() - began)
