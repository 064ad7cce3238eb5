"""Drafts from a streaming model to a webhook: how soon, how many at once, and at what cost in rows."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.benchmarks.rig import DATABASES, median, message, post_all, rig
from tests.harness.waiting import free_port, until

WORDS_A_SECOND = 10
STREAM_SECONDS = 10
TABLES = ("turns_turn", "turns_lease", "outbox_deliveryrecord", "outbox_message", "outbox_attempt")


def measure(postgres, runs):
    return {
        "first_words_ms": {database: median(runs, first_words, postgres, database) for database in DATABASES},
        "1000_streams": {database: median(runs, many_streams, postgres, database) for database in DATABASES},
    }


def measure_rows(postgres, runs):
    return {"rows_of_a_stream": {database: rows(postgres, database) for database in DATABASES}}


@contextmanager
def streaming(postgres, database):
    port = free_port()
    agent = f'kind = "openai"\nmodel = "m"\nurl = "http://127.0.0.1:{port}/v1"'
    with (
        subprocess.Popen([sys.executable, "-m", "tests.benchmarks.model", str(port)], stdout=subprocess.PIPE) as model,
        rig(postgres, database, agent=agent, channel="drafts = true\nplaceholder_after_seconds = 0") as (service, sink),
    ):
        try:
            model.stdout.readline()
            yield service.start(), sink
        finally:
            model.kill()


def ask(service, numbers, seconds, pause=0):
    prompt = f"say {seconds * WORDS_A_SECOND} {seconds} {pause}"
    post_all(f"{service.url}/api/v1/turns", (message(number, 10**6) | {"text": prompt} for number in numbers))


def replies(sink, count, seconds=120):
    def arrived():
        time.sleep(0.2)
        return len(found := [at for at, body in sink.arrivals if b'"type": "reply"' in body]) >= count and found

    return until(arrived, seconds, f"{count} replies")


def first_words(postgres, database, count=20):
    """The model pauses first, so the placeholder has only just been sent."""
    with streaming(postgres, database) as (service, sink):
        for number in range(count):
            ask(service, [number], seconds=1, pause=0.2)
            replies(sink, number + 1)
        delays = {}
        for at, body in sink.arrivals:
            if (data := json.loads(body)["data"]).get("draft"):
                delays.setdefault(data["turn_id"], 1000 * (at - float(data["text"].split()[0])))
        assert len(delays) == count
        return {"median": statistics.median(delays.values()), "worst": max(delays.values())}


def many_streams(postgres, database, count=1000):
    with streaming(postgres, database) as (service, sink):
        ask(service, range(count), STREAM_SECONDS)
        accepted = time.time()
        ended = replies(sink, count)[-1]
        drafts = sum(b'"draft": true' in body for _, body in sink.arrivals)
        return {"times_the_models_own": (ended - accepted) / STREAM_SECONDS, "drafts_each": drafts / count}


def rows(postgres, database):
    def stored():
        until(lambda: not service.rows("SELECT id FROM outbox_deliveryrecord WHERE settled_at IS NULL"))
        return sum(service.rows(f"SELECT count(*) FROM {table}")[0][0] for table in TABLES)

    counts = {}
    with streaming(postgres, database) as (service, sink):
        for number, seconds in enumerate((5, 300)):
            ask(service, [number], seconds)
            replies(sink, number + 1, 400)
            counts[f"{seconds}_seconds"] = stored() - sum(counts.values())
    return counts
