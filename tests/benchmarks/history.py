"""What stored history costs the operator's pages, and what a bulk action costs acceptance."""

import os
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.cookies import SimpleCookie
from itertools import cycle
from urllib.parse import urlencode

from tests.benchmarks.drain import drain, drain_service
from tests.benchmarks.rig import DATABASES, HEADERS, median, message, post_all, rig
from tests.benchmarks.stored import History, store_history
from tests.harness.waiting import until

FEW, MANY = 10_000, int(os.environ.get("STORED_TURNS", 1_000_000))
RECENT, RARE, RETRIED = 1000, 60, 10_000
# All of its turns are old and few, so a page of them lies far back.
QUIET = """
    [agents.seldom]
    kind = "echo"
    [channels.quiet]
    kind = "pull"
    agent = "seldom"
    [clients.quiet]
    token = "token-of-the-quiet-channel"
    channels = ["quiet"]
"""
TURNS, DELIVERIES, CHANNELS = "/admin/turns/turn/", "/admin/outbox/deliveryrecord/", "/admin/outbox/channel/"
LISTS = {
    TURNS: [
        *(f"state={state}" for state in ("accepted", "running", "interrupted", "completed", "failed", "cancelled")),
        *("agent=assistant", "agent=seldom", "agent=seldom&channel=shop", "state=failed&failed_in=hour"),
    ],
    DELIVERIES: [f"state={state}" for state in ("open", "pending", "delivered", "failed", "cancelled")],
}
PAGES = (
    *("/admin/", "/metrics", CHANNELS, "/admin/auth/user/", "/admin/auth/group/"),
    *(f"{path}?{query}" for path in LISTS for query in ("", "p=10", "channel=shop", "channel=quiet", *LISTS[path])),
    *(
        f"{TURNS}act/cancel/?channel=shop",
        f"{DELIVERIES}act/redeliver/?channel=shop",
        f"{CHANNELS}act/resume/?name=shop",
    ),
    *(f"/api/v1/turns?{query}" for query in ("", "message_id=7", "message_id=common-message", "message_id=none")),
    "/api/v1/turns?message_id=7&conversation=7",
)
LOADS = 5  # of each page, in each run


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
        readers = {service: Reader(service) for service in (few, many)}

        def times(action, *arguments):
            return {str(FEW): milliseconds(action, few, *arguments), str(MANY): milliseconds(action, many, *arguments)}

        def drains():
            return {"0": drain(postgres, database, 2000), str(MANY): drain_service(many, sink, 2000, next(rounds))}

        def load(service, name):
            readers[service].get(readers[service].paths[name])

        figures = {name: median(runs * LOADS, times, load, name) for name in readers[few].paths}
        figures["status"] = median(runs, times, lambda service: service.command("status"))
        for reader in readers.values():
            reader.stop()
        rounds = iter(range(runs))
        figures["drain"] = median(runs, drains)
    ratios = {name: round(pair[str(MANY)] / next(iter(pair.values())), 2) for name, pair in figures.items()}
    worst = max(ratios.keys() - {"drain"}, key=ratios.get)
    return {"worst": {worst: ratios[worst]}} | {name: pair | {"ratio": ratios[name]} for name, pair in figures.items()}


@contextmanager
def storing(postgres, database, count):
    """The same recent traffic, on top of `count` older turns: a fifth are one sender's, and one in 50 has failed."""
    common, failed = count // 5, count // 50
    with rig(postgres, database, extra=QUIET) as (service, sink):
        histories = [History(count - common - failed - RARE), History(failed, "failed")]
        histories += [History(common, name="common"), History(RARE, channel="quiet", name="rare")]
        seconds = milliseconds(store_history, service, *histories) / 1000
        print(f"Stored {count:,} turns in {database} in {seconds:.0f} s", file=sys.stderr)
        service.start()
        post_all(f"{service.url}/api/v1/turns", (message(number, 200) for number in range(RECENT)))
        sink.wait_for(RECENT)
        yield service, sink


class Reader:
    """An operator. `paths` has every page and search, by names that are the same for each service."""

    def __init__(self, service):
        self.service, self.headers = service, HEADERS | log_in(service)
        service.command("pause", "shop", check=True)
        *_, self.waiting = (service.say(conversation="common-chat", sender="common-sender") for _ in range(3))
        self.paths = {path: path for path in PAGES} | {"a waiting turn": f"{TURNS}{self.waiting}/change/"}
        for name in ("common", "rare"):
            self.paths |= {f"{what} ({name})": path for what, path in self.pages_about(name).items()}
        self.paths["search turns for nothing"] = f"{TURNS}?q=nothing"

    def pages_about(self, name):
        listing = self.get(f"{TURNS}?q={name}-message")
        if choice := re.search(r'matched in .*?href="(\?found=[^"]+)"', listing, re.DOTALL):
            listing = self.get(TURNS + choice[1])
        page = self.get(turn := link_in(listing, rf"{TURNS}\w+/change/"))
        paths = {
            "a turn": turn,
            "a delivery": link_in(page, rf"{DELIVERIES}\w+/change/"),
            "a channel": link_in(page, rf"{CHANNELS}\w+/change/"),
            "a conversation": (conversation := link_in(page, rf"{TURNS}conversation/.+?/")),
            "earlier in a conversation": conversation + link_in(self.get(conversation), r"\?before=\w+"),
        }
        values = {"a turn's id": turn.split("/")[-3]}
        for fact, ending in {"Sender": "sender", "Conversation": "chat", "Message id": "message"}.items():
            values[f"a {fact.lower()}"] = f"{name}-{ending}"
            values[f"a {fact.lower()}'s fingerprint"] = re.search(rf"<dt>{fact}</dt>.*?>(\w{{8}})<", page)[1]
        for rows, path in {"turns": TURNS, "deliveries": DELIVERIES}.items():
            for what, value in values.items():
                paths[f"search {rows} for {what}"] = search = f"{path}?q={value}"
                assert "What matched" in self.get(search), search
        return paths

    def get(self, path):
        """A search is two requests."""
        response = self.service.request("GET", path, headers=self.headers)
        if response.status == 302 and "?q=" in path:
            return self.get(response.headers["Location"])
        assert response.status == 200, (path, response.status)
        return response.body.decode()

    def stop(self):
        self.service.command("resume", "shop", check=True)
        self.service.wait_for(self.waiting, delivery="delivered")
        self.service.stop()


def link_in(page, pattern):
    return re.search(f'href="({pattern})"', page)[1]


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
        store_history(service, History(RETRIED, "failed"))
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
