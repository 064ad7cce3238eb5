"""What stored history costs the operator's pages, and what a bulk action costs acceptance."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.cookies import SimpleCookie
from itertools import cycle
from urllib.parse import urlencode

from tests.benchmarks.drain import drain, drain_service
from tests.benchmarks.rig import DATABASES, HEADERS, median, message, post_all, rig
from tests.benchmarks.stored import store_history
from tests.harness.waiting import until

FEW, MANY = 10_000, 1_000_000
RECENT, FAILED, RETRIED = 1000, 200, 10_000
PAGES = (
    "/admin/",
    "/admin/turns/turn/",
    "/admin/turns/turn/?state__exact=failed",
    "/admin/outbox/deliveryrecord/",
    "/metrics",
)
LOADS = 9  # of each page, in each run


def measure(postgres, runs):
    """Pages and `status` in milliseconds, and a drain of 2,000 in turns a second beside one of an empty database."""
    return {"by_turns_stored": {database: compare(postgres, database, runs) for database in DATABASES}}


def measure_bulk(postgres, runs):
    return {
        "acceptance_while_retrying_10000": {db: median(runs, accept_beside_retry, postgres, db) for db in DATABASES}
    }


def compare(postgres, database, runs):
    """In turn, so that a drift in the machine's speed falls on both alike."""
    with storing(postgres, database, FEW) as (few, _), storing(postgres, database, MANY) as (many, sink):
        sessions = {service: HEADERS | log_in(service) for service in (few, many)}

        def load(service, path):
            assert (status := service.request("GET", path, headers=sessions[service]).status) == 200, (path, status)

        def times(action, *arguments):
            return {str(FEW): milliseconds(action, few, *arguments), str(MANY): milliseconds(action, many, *arguments)}

        def drains():
            return {"0": drain(postgres, database, 2000), str(MANY): drain_service(many, sink, 2000, next(rounds))}

        figures = {path: median(runs * LOADS, times, load, path) for path in PAGES}
        figures["status"] = median(runs, times, lambda service: service.command("status", check=True))
        few.stop()
        many.stop()
        rounds = iter(range(runs))
        figures["drain"] = median(runs, drains)
    return {
        name: pair | {"ratio": round(pair[str(MANY)] / next(iter(pair.values())), 2)} for name, pair in figures.items()
    }


@contextmanager
def storing(postgres, database, count):
    """The same failed turns and recent traffic, on top of `count` older turns."""
    with rig(postgres, database) as (service, sink):
        store_history(service, count - FAILED)
        store_history(service, FAILED, "failed")
        service.start()
        post_all(f"{service.url}/api/v1/turns", (message(number, 200) for number in range(RECENT)))
        sink.wait_for(RECENT)
        yield service, sink


def log_in(service):
    def cookie(response, name):
        return SimpleCookie("; ".join(line.partition(";")[0] for line in response.headers.get_all("Set-Cookie")))[name]

    token = cookie(service.request("GET", "/admin/login/"), "csrftoken").value
    password = (service.home / "initial-admin-password").read_text().strip()
    form = urlencode({"username": "admin", "password": password, "csrfmiddlewaretoken": token})
    headers = {"Cookie": f"csrftoken={token}", "Content-Type": "application/x-www-form-urlencoded"}
    session = cookie(service.request("POST", "/admin/login/", form, headers), "sessionid").value
    return {"Cookie": f"sessionid={session}"}


def milliseconds(action, *arguments, **options):
    began = time.monotonic()
    action(*arguments, **options)
    return (time.monotonic() - began) * 1000


def accept_beside_retry(postgres, database):
    """One client posts every 20 ms: alone, and then while the turns are retried and the worker runs them."""

    conversations = cycle(map(str, range(200)))

    def accept():
        time.sleep(0.02)
        return milliseconds(service.say, conversation=next(conversations))

    with rig(postgres, database) as (service, sink), ThreadPoolExecutor(1) as pool:
        store_history(service, RETRIED, "failed")
        service.start()
        alone, beside = [accept() for _ in range(200)], []
        retrying = pool.submit(milliseconds, service.command, "retry", "--all", check=True, timeout=600)
        until(lambda: retrying.done() or service.rows("SELECT 1 FROM turns_turn WHERE runs > 1 LIMIT 1"))
        while not retrying.done():
            beside.append(accept())
        figures = {"retry_seconds": retrying.result() / 1000}
        sink.wait_for(RETRIED + len(alone) + len(beside))
        for name, took in (("alone", alone), ("beside", beside)):
            cuts = statistics.quantiles(took, n=100, method="inclusive")
            figures |= {f"p50_ms_{name}": cuts[49], f"p99_ms_{name}": cuts[98], f"max_ms_{name}": max(took)}
        return figures
