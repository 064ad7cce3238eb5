import gc
import json
import os
import signal
from contextlib import ExitStack

import pytest

import outbox.db.clock
from raven_reliability.config import loading
from raven_reliability.worker.loop import Loop
from tests.fakes.webhook import SECRET, Receiver
from tests.harness.chat import Chat
from tests.harness.clock import Clock
from tests.harness.postgres import scratch_database
from tests.harness.schema import migrated
from tests.harness.service import TOKEN, Service
from tests.harness.steps import fresh
from tests.harness.synapse import Synapse
from tests.harness.waiting import until
from turns.intake import backlog

pytest_plugins = ["tests.harness.selection"]

DATABASE_URL = os.environ.get("DATABASE_URL")

# What tests that run in this process see, unless they call `configure`. Nothing sends to this webhook's URL.
DEFAULT_CONFIG = f"""
[agents.assistant]
kind = "echo"
replay_safe = false

[channels.shop]
kind = "webhook"
agent = "assistant"
url = "http://127.0.0.1:9/"
secret = "{SECRET}"

[clients.test]
token = "{TOKEN}"
channels = ["shop"]
"""


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every module that the tests import
    # A run that was started in the background ignores Ctrl-C, and would pass that on to the programs under test.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def configure(settings, tmp_path_factory):
    """Replace this process's configuration with some TOML."""

    def apply(toml):
        path = tmp_path_factory.getbasetemp() / "config.toml"
        path.write_text(toml)
        config = settings.CONFIG = loading.load(path)
        settings.AGENTS, settings.CHANNELS, settings.NOTICES = config.agents, config.channels, config.notices
        settings.RETENTION, settings.FILES = config.retention, config.files
        settings.LEASE_SECONDS = config.server.lease_seconds
        settings.SEND_TIMEOUT_SECONDS = config.server.send_timeout_seconds
        return config

    apply(DEFAULT_CONFIG)
    backlog.waiting.counts.clear()
    backlog.commands.counts.clear()
    return apply


@pytest.fixture
def agent(configure):
    """Configure the agent behind the pull channels `shop` and `other`, whose clients differ."""

    def apply(keys="", kind="echo", *, table=None, shop="", server=""):
        table = table or f'[agents.assistant]\nkind = "{kind}"'
        configure(f"""
            [server]
            {server}
            {table}
            {keys}
            [channels.shop]
            kind = "pull"
            agent = "assistant"
            {shop}
            [channels.other]
            kind = "pull"
            agent = "assistant"
            [clients.test]
            token = ["{TOKEN}", "next-token"]
            channels = ["shop"]
            [clients.other]
            token = "other-token"
            channels = ["other"]
        """)

    return apply


@pytest.fixture
def work(transactional_db):
    """Turn a worker's loop until a condition holds, or until a turn has ended or parked."""
    loops = []

    def turn_until(goal):
        if not loops:
            loops.append(Loop())

        def reached():
            loops[0].step(wait=0)
            if callable(goal):
                return goal()
            return (turn := fresh(goal)).state not in ("accepted", "running") and turn

        return until(reached)

    yield turn_until
    for loop in loops:
        loop.drain(0)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(outbox.db.clock, "now", clock.now)
    return clock


@pytest.fixture
def chat(db, configure, settings, clock):
    return Chat(settings, clock)


@pytest.fixture
def api(client):
    """Call the API in this process: `api("POST", "/turns", {...})`."""

    def call(method, path, body=None, token=TOKEN):
        data = body if isinstance(body, bytes) else "" if body is None else json.dumps(body)
        headers = {"Authorization": f"Bearer {token}"}
        return client.generic(method, f"/api/v1{path}", data, "application/json", headers=headers)

    return call


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def synapse():
    """One Matrix homeserver for this test process. Tests keep apart by having accounts of their own."""
    if not (python := os.environ.get("SYNAPSE_PYTHON")):
        pytest.skip("needs Synapse: set SYNAPSE_PYTHON, or see docs/development.md")
    return Synapse(python)


@pytest.fixture(scope="session")
def copy_schema(tmp_path_factory):
    with migrated(tmp_path_factory.mktemp("schema"), DATABASE_URL) as copy:
        yield copy


@pytest.fixture
def make_service(tmp_path, copy_schema):
    """Make services that are not yet started. Each gets a database of its own, unless it is given `database_url`."""
    services = []
    with ExitStack() as stack:

        def make(config, database_url=None, **server):
            has_its_own = not database_url
            if DATABASE_URL and has_its_own:
                database_url = stack.enter_context(scratch_database(DATABASE_URL))
            services.append(Service(tmp_path / f"home{len(services)}", config, database_url, **server))
            services[-1].copy_schema = copy_schema if has_its_own else None
            stack.callback(services[-1].kill)
            return services[-1]

        yield make
    for service in services:
        print(service.log[-20_000:])  # pytest shows it if the test failed
