"""A PostgreSQL cluster of our own. `python -m tests.harness.postgres COMMAND…` runs a command beside one."""

import asyncio
import os
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import psycopg

from raven_reliability.drill import postgres

binaries = postgres.binaries
STOPS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class Cluster(postgres.Cluster):
    """The drill's cluster, for callers without an event loop. It is running once entered."""

    @property
    def url(self):
        return self.url_at(self.port)

    def __enter__(self):
        super().__enter__()
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            on_failure.pop_all()
        return self

    def start(self):
        asyncio.run(self.up())

    def stop(self, mode="fast"):
        """The mode `immediate` is a crash: the next start replays the log."""
        self.end(STOPS[mode])


@contextmanager
def scratch_database(server_url):
    """Yield the URL of a new, empty database."""
    name = f"raven_scratch_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


if __name__ == "__main__":
    with Cluster() as cluster:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {"DATABASE_URL": cluster.url}).returncode)
