"""What waiting long polls cost acceptance."""

import json
import resource
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from tests.benchmarks.rig import DATABASES, HEADERS, median, message, post_all, rig
from tests.web.rig import answered

POLLS = (100, 2000)
REQUESTS = 1500
IDLE_AGENT = 'agents = ["idle"]\n[agents.idle]\nkind = "pull"'


def measure(postgres, runs):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return {
        f"acceptance_with_{count}_long_polls": {db: median(runs, compare, postgres, db, count) for db in DATABASES}
        for count in POLLS
    }


def compare(postgres, database, count):
    """Without polls, with them, and without again, so that the table's growth favours neither."""
    with rig(postgres, database, extra=IDLE_AGENT) as (service, _):
        service.start("--only", "web")
        before = acceptance_rate(service, 0)
        with ExitStack() as stack:
            polls = [stack.enter_context(closing(HTTPConnection("127.0.0.1", service.port))) for _ in range(count)]
            for poll in polls:
                poll.request("POST", "/api/v1/leases", json.dumps({"agent": "idle", "wait": 30}), HEADERS)
            service.api("POST", "/leases", {"agent": "idle"})  # it lines up behind their first look
            time.sleep(1)
            beside_polls = acceptance_rate(service, 1)
            held = count - len(answered([poll.sock for poll in polls]))
        alone = (before + acceptance_rate(service, 2)) / 2
        return {"per_second_alone": alone, "per_second": beside_polls, "ratio": beside_polls / alone, "held": held}


def acceptance_rate(service, round_number):
    messages = [message(round_number * REQUESTS + number, 200) for number in range(REQUESTS)]
    post_all(f"{service.url}/api/v1/turns", messages[:200])  # warms up
    began = time.monotonic()
    post_all(f"{service.url}/api/v1/turns", messages[200:])
    return len(messages[200:]) / (time.monotonic() - began)
