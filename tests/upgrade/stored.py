"""Load what a release left behind, as if it had been killed five minutes ago, whatever today's date."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import Template

import psycopg

from tests.fakes.webhook import SECRET
from tests.harness.service import TOKEN

FOLDER = Path(__file__).parent / "format1"
AGE = timedelta(minutes=5)  # every claim has lapsed and every retry is due, but no deadline has passed
INSTANT = re.compile(r"(?<=')\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")


def config(**urls):
    return Template((FOLDER / "config.toml").read_text()).substitute(urls, secret=SECRET, token=TOKEN, echo_seconds=0)


def outside(kind):
    """What the platforms and the clients of that service remember."""
    return json.loads((FOLDER / f"{kind}.json").read_text())


def load_database(kind, service):
    if service.database_url:
        with psycopg.connect(service.database_url) as database:
            database.execute(_statements(kind, f"{kind}.sql"))
    else:
        load_file(kind, service.home / "db.sqlite3")


def load_file(kind, file, suffix=""):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(_statements(kind, f"{kind}{suffix}.sql"))
    return file


def _statements(kind, name):
    shift = datetime.now(UTC) - AGE - datetime.fromisoformat(outside(kind)["killed_at"])
    dump = (FOLDER / name).read_text(encoding="utf-8")
    return INSTANT.sub(lambda found: f"{datetime.fromisoformat(found[0]) + shift:%Y-%m-%d %H:%M:%S}", dump)
