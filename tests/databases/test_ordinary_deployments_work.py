"""PostgreSQL as people run it: behind PgBouncer, with a standby, and through a failover."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from django.db import connection
from yarl import URL

from outbox.models import Channel
from raven_reliability.worker.loop import Loop
from tests.conftest import DATABASE_URL
from tests.factories import IncomingFactory
from tests.harness.configs import client
from tests.harness.postgres import scratch_database
from tests.harness.waiting import free_port, until
from tests.worker.test_a_listener_hears_past_trouble import Chatty
from turns.models import Turn

pytestmark = pytest.mark.postgresql
PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.fixture
def url():
    with scratch_database(DATABASE_URL) as url:
        yield URL(url)


@pytest.fixture
def answers(make_service, receiver):
    def check(url):
        config = f'[agents.assistant]\nkind = "echo"\n{receiver.config()}{client("shop")}'
        service = make_service(config, str(url)).start()
        return service.wait_for(service.say(), "completed", "delivered")

    return check


def test_a_url_may_list_several_hosts(url, answers):
    assert answers(str(url).replace(f"{url.host}:{url.port}", f"127.0.0.1:{free_port()},{url.host}:{url.port}"))


@pytest.mark.skipif(not PGBOUNCER, reason="needs pgbouncer")
def test_pgbouncer_in_session_mode_works(url, answers):
    port, password = free_port(), f"password={url.password}" if url.password else ""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        (config := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host={url.host} port={url.port} user={url.user} {password}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nauth_type = any\nunix_socket_dir =\n"
        )
        bouncer = subprocess.Popen([PGBOUNCER, "-q", config], user="nobody" if os.geteuid() == 0 else None)
        try:
            until(lambda: subprocess.run(["pg_isready", "-qd", str(url.with_port(port))]).returncode == 0)
            assert answers(url.with_port(port))
        finally:
            bouncer.kill()
            bouncer.wait()


def test_a_listener_outlives_a_database_that_is_read_only_for_a_while(transactional_db, settings, caplog):
    chat = Chatty(kind="chatty", agent="assistant", allow_from=["*"])
    settings.CHANNELS = {"shop": chat}
    loop = Loop()

    def work(condition):
        until(lambda: (loop.step(wait=0.01), condition())[1])

    def set_read_only(value):
        with closing(psycopg.connect(DATABASE_URL, autocommit=True)) as admin:
            name = connection.settings_dict["NAME"]
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        connection.close()

    work(lambda: Channel.objects.filter(heard_at__isnull=False).exists())
    set_read_only("on")
    try:
        for _ in range(30):
            loop.step(wait=0.01)
    finally:
        set_read_only("off")
    chat.said.append(IncomingFactory())
    work(Turn.objects.exists)
    loop.drain(0)
    assert "crashed" not in caplog.text
