"""The same work on general engines: order in a conversation, a durable step for the agent, and one for the send."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
import psycopg

from tests.benchmarks.sink import Sink
from tests.harness.postgres import scratch_database
from tests.harness.service import ROOT
from tests.harness.waiting import free_port, until

RESTATE_SERVER = os.environ.get("RESTATE_SERVER")
QUEUES = ("dbos", "procrastinate")  # they can be given a backlog before they start
PEERS = (*QUEUES, "restate") if RESTATE_SERVER else QUEUES
HISTORY = """
CREATE TABLE history (conversation text, number serial, asked text, reply text, PRIMARY KEY (conversation, number))
"""
RESTATE_CONFIG = """
base-dir = "{folder}"
default-num-partitions = 4
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {nodes}
ingress.bind-port = {ingress}
admin.bind-port = {admin}
"""


def accept_path(name):
    return "/Chat/{conversation}/turn/send" if name == "restate" else "/api/v1/turns"


class Peer:
    """One process, which is the engine's worker and a small HTTP endpoint that enqueues."""

    def __init__(self, name, database_url, sink, delay_seconds, model):
        self.name, self.port, self.process = name, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = os.environ | {"DATABASE_URL": database_url, "SINK": sink.url, "DELAY": str(delay_seconds)}
        self.env["MODEL"] = model

    def _command(self, *arguments):
        return [sys.executable, "-m", f"{__name__}.on_{self.name}", *map(str, arguments)]

    def preload(self, count, conversations):
        subprocess.run(self._command("preload", count, conversations), env=self.env, cwd=ROOT, check=True)
        with psycopg.connect(self.env["DATABASE_URL"], autocommit=True) as database:
            database.execute("ANALYZE")  # as autovacuum would soon do

    def start(self):
        self.process = subprocess.Popen(
            self._command("work", self.port), env=self.env, cwd=ROOT, stdout=subprocess.PIPE
        )
        self.process.stdout.readline()
        return self

    def began_at(self):
        """When its first turn ran."""
        return float(self.process.stdout.readline())

    def processes(self):
        return [psutil.Process(self.process.pid)]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()


class Restate(Peer):
    """Its server, which takes the requests and has a store of its own, and a process with the handler."""

    server = None

    def start(self):
        ingress, admin, self.port = self.port, free_port(), free_port()
        self.folder = tempfile.TemporaryDirectory()
        config = Path(self.folder.name, "restate.toml")
        config.write_text(RESTATE_CONFIG.format(folder=config.parent, nodes=free_port(), ingress=ingress, admin=admin))
        self.server = subprocess.Popen(
            [RESTATE_SERVER, "-c", config], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        super().start()
        handler, self.port = f"http://127.0.0.1:{self.port}", ingress
        until(lambda: _posted(f"http://127.0.0.1:{admin}/deployments", {"uri": handler}))
        for key in range(50):  # so that every partition is up
            until(lambda key=key: _posted(f"{self.url}/Chat/{key}/ping", None))
        return self

    def processes(self):
        return [*super().processes(), psutil.Process(self.server.pid)]

    def kill(self):
        super().kill()
        if self.server:
            self.server.kill()
            self.server.wait()
            self.folder.cleanup()


def _posted(url, body):
    with suppress(OSError), urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})):
        return True
    return False


@contextmanager
def peer_rig(postgres, name, *, delay_seconds=0, model=""):
    """`model` is the address of a chat-completions server. Without one, the agent is an echo."""
    with Sink() as sink, scratch_database(postgres.url) as url, ExitStack() as stack:
        with psycopg.connect(url) as database:
            database.execute(HISTORY)
        peer = (Restate if name == "restate" else Peer)(name, url, sink, delay_seconds, model)
        stack.callback(peer.kill)
        yield peer, sink
