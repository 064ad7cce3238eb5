"""When `serve` cannot start, it says why and what to do, and quotes no secret."""

import socket
from contextlib import closing

import pytest

from raven_reliability.config import loading
from raven_reliability.errors import SetupError
from raven_reliability.serving.startup import STARTUP_LOCK
from tests.harness.configs import client, two_agents
from tests.harness.waiting import until

ECHO = '[agents.a]\nkind = "echo"\n'
HOOK = f'{ECHO}[channels.c]\nkind = "webhook"\nagent = "a"\nurl = "http://127.0.0.1:9/"\n'


def refusal(service, *arguments):
    result = service.command("serve", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr.splitlines()


@pytest.mark.parametrize(
    ("toml", "advice"),
    [
        (f'{HOOK}secrt = "canary"', "channels.c.secrt: unknown key; did you mean secret?"),
        (f'{HOOK}secret = "canary!"', "channels.c.secret: must be whsec_"),
        (f"{HOOK}secret = canary", "line 7"),
        (f'{HOOK}secret = {{ value = "canary" }}', 'channels.c.secret: must be a string, { env = "NAME" } or'),
        (f'{HOOK}secret = {{ file = "canary" }}', "channels.c.secret: the file that it names cannot be read (No such"),
        (f'{HOOK}secret = {{ file = "." }}', "cannot be read (Not a small, ordinary file)"),
        (f'{HOOK}secret = {{ env = "NOT_SET" }}', "NOT_SET is not set; export it"),
        (f'{ECHO}replay_safe = "canary"', "agents.a.replay_safe: must be true or false"),
        ('[agents.a]\nkind = "canary"', "agents.a.kind: must be one of echo"),
        ('[agent.a]\nkind = "echo"', "agent: unknown key; did you mean agents?"),
        ('[server]\nbind = "canary"', "server.bind: must be a host and a port"),
        ("[server]\nlease_seconds = nan", "server.lease_seconds: "),
        ('[clients.a]\ntoken = "canary"\nchannels = ["x"]', "clients.a.channels: there is no [channels.x]"),
        ('[clients.a]\ntoken = "canary"\n[clients.b]\ntoken = "canary"', "clients.b.token: is also the token"),
    ],
)
def test_a_wrong_configuration_names_the_key_and_the_fix(tmp_path, toml, advice):
    path = tmp_path / "config.toml"
    path.write_text(toml)
    with pytest.raises(SetupError) as refused:
        loading.refuse(path, loading.load(path).problems())
    assert advice in str(refused.value)
    assert "canary" not in str(refused.value)


def test_a_link_to_a_missing_configuration_is_not_taken_for_an_empty_one(tmp_path):
    (tmp_path / "config.toml").symlink_to(tmp_path / "unmounted")
    with pytest.raises(SetupError, match="No such file"):
        loading.load(tmp_path / "config.toml")


def test_a_wrong_key_and_a_busy_port_each_get_one_line(make_service):
    service = make_service(f'{ECHO}delay = "canary"')
    (line,) = refusal(service)
    assert "agents.a.delay: unknown key" in line

    service.configure(ECHO)
    with socket.create_server(("127.0.0.1", service.port), reuse_port=True):
        (line,) = refusal(service)
    assert line.startswith(f"Cannot listen on 127.0.0.1:{service.port}")


@pytest.mark.sqlite
def test_a_second_worker_and_a_damaged_file_each_get_one_line(make_service):
    service = make_service(ECHO).start("--only", "workers")
    (line,) = refusal(service, "--only", "workers")
    assert line.startswith("A worker is already running")

    service = make_service(ECHO)
    (service.home / "db.sqlite3").write_text("not a database " * 100)
    (line,) = refusal(service)
    assert "db.sqlite3 is damaged" in line


def test_work_that_it_could_not_finish_keeps_it_from_starting(make_service, receiver):
    service = make_service(two_agents(receiver)).start("--only", "web")
    service.say()
    service.kill()

    service.configure(ECHO + client())
    said = "\n".join(refusal(service))
    assert "raven-reliability rename channel shop NEW_NAME" in said
    assert "raven-reliability abandon agent assistant" in said

    service.configure(two_agents(receiver))
    with closing(service.connect()) as database:
        database.execute("INSERT INTO django_migrations (app, name, applied) VALUES ('turns', '9999_x', '2030-01-01')")
    (line,) = refusal(service)
    assert "newer release (it has turns.9999_x)" in line


@pytest.mark.postgresql
def test_a_node_that_waits_for_another_to_start_says_so(make_service):
    service = make_service(ECHO)
    with closing(service.connect()) as other:
        other.execute(f"SELECT pg_advisory_lock({STARTUP_LOCK})")
        service.launch()
        until(lambda: "Waiting for another node" in service.log)
    until(lambda: service.answers("/readyz"))
