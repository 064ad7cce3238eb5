"""The same work on general engines: order in a conversation, a durable step for the agent, and one for the send."""

import os
import subprocess
import sys
from contextlib import contextmanager

import psutil
import psycopg

from tests.benchmarks.sink import Sink
from tests.harness.postgres import scratch_database
from tests.harness.service import ROOT
from tests.harness.waiting import free_port

PEERS = ("dbos", "procrastinate")


class Peer:
    """One process, which is the engine's worker and a small HTTP endpoint that enqueues."""

    def __init__(self, name, database_url, sink, delay_seconds):
        self.name, self.port, self.process = name, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = os.environ | {"DATABASE_URL": database_url, "SINK": sink.url, "DELAY": str(delay_seconds)}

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


@contextmanager
def peer_rig(postgres, name, *, delay_seconds=0):
    with Sink() as sink, scratch_database(postgres.url) as url:
        peer = Peer(name, url, sink, delay_seconds)
        try:
            yield peer, sink
        finally:
            peer.kill()
