"""From an empty directory to a signed reply."""

import stat
import tomllib

import pytest

from tests.harness.service import TOKEN


@pytest.fixture
def copy_schema():
    """Here the service has to make its own."""


@pytest.mark.quick
def test_a_posted_message_is_answered_at_the_webhook(make_service, receiver):
    clients = f'[clients.test]\ntoken = "{TOKEN}"\nchannels = ["shop"]'
    service = make_service(f'[agents.assistant]\nkind = "echo"\n{receiver.config()}\n{clients}').start()

    status = service.wait_for(service.say("hello", context={"order": 7}), "completed", "delivered")

    (event,) = receiver.calls
    assert (event["type"], event["data"]["text"], event["data"]["final"]) == ("reply", "hello", True)
    assert (event["data"]["turn_id"], event["data"]["context"]) == (status["id"], {"order": 7})
    assert service.stop() == 0


def test_the_first_start_creates_private_files_and_the_next_overwrites_none(make_service):
    service = make_service("")
    config = service.home / "config.toml"
    config.unlink()
    service.start("--only", "workers").stop()  # the first configuration's port is not ours to take

    files = [service.home / name for name in ("config.toml", "secret-key", "initial-admin-password")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (service.home, *files)] == [0o700, 0o600, 0o600, 0o600]
    first = tomllib.loads(config.read_text())
    assert first["server"]["bind"] == "127.0.0.1:8420"
    config.write_text(config.read_text().replace(":8420", f":{service.port}"))
    before = [path.read_text() for path in files], service.rows("SELECT username, password FROM auth_user")

    service.start()

    assert ([path.read_text() for path in files], service.rows("SELECT username, password FROM auth_user")) == before
    assert f"{service.url}/admin/" in service.log
    message = {"channel": "local", "conversation": "c1", "message_id": "m1", "text": "hello"}
    assert service.api("POST", "/turns", message, first["clients"]["local"]["token"]).status == 201
