"""An empty, migrated database to copy, since migrating would be a third of each service's start."""

import shutil
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import psycopg

from tests.harness.postgres import scratch_database
from tests.harness.service import Service

MIGRATE = "from raven_reliability.serving import startup\nwith startup.startup_lock(): startup.migrate()"


@contextmanager
def migrated(folder, server_url):
    """Yield a function that gives the schema to a service whose database is still untouched."""

    def copy_file(service):
        if not (service.home / "db.sqlite3").exists():
            shutil.copy(original.home / "db.sqlite3", service.home)

    def copy_database(service):
        with psycopg.connect(service.database_url) as database:
            if database.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").fetchone():
                return
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {_name(service)}")
            admin.execute(f"CREATE DATABASE {_name(service)} TEMPLATE {_name(original)}")

    with ExitStack() as stack:
        original = Service(folder, "", server_url and stack.enter_context(scratch_database(server_url)))
        original.command("shell", "--no-imports", "--command", MIGRATE, check=True)
        yield copy_database if server_url else copy_file


def _name(service):
    return urlsplit(service.database_url).path.removeprefix("/")
