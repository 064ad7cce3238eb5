"""With nothing else to do: the time from a POST to its webhook, and the processor that waiting costs."""

import json
import random
import statistics
import time
from contextlib import closing
from http.client import HTTPConnection

from tests.benchmarks.peers import PEERS, accept_path, peer_rig
from tests.benchmarks.rig import DATABASES, HEADERS, median, message, processor_seconds, rig

WARM_UP, MESSAGES, CONVERSATIONS = 10, 100, 10
IDLE_SECONDS = 5
JSON = {"Content-Type": "application/json"}


def measure(postgres, runs):
    return {"idle": {name: median(runs, idle, postgres, name) for name in (*DATABASES, *PEERS)}}


def idle(postgres, name):
    dice, waits = random.Random(1), []
    with (peer_rig if name in PEERS else rig)(postgres, name) as (service, sink):
        with closing(HTTPConnection("127.0.0.1", service.start().port)) as http:
            for number in range(WARM_UP + MESSAGES):
                time.sleep(dice.uniform(0.02, 0.06))  # out of step with any poll
                body, began = message(number, CONVERSATIONS), time.time()
                http.request("POST", accept_path(name).format_map(body), json.dumps(body), HEADERS | JSON)
                http.getresponse().read()
                waits.append((sink.wait_for(number + 1) - began) * 1000)
        sink.check(WARM_UP + MESSAGES, CONVERSATIONS)
        before = processor_seconds(service)
        time.sleep(IDLE_SECONDS)
        used = processor_seconds(service) - before
    cuts = statistics.quantiles(waits[WARM_UP:], n=100, method="inclusive")
    return {"p50_ms": cuts[49], "p99_ms": cuts[98], "percent_of_a_core": 100 * used / IDLE_SECONDS}
