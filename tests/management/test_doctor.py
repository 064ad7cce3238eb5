"""`doctor` names each fault and its fix, quotes no secret, and has no effect on anyone."""

import fcntl
import io

import pytest
from aiohttp import web
from django.core.management import CommandError, call_command

from raven_reliability.bridge import locks
from raven_reliability.bridge.names import config_lines
from tests.fakes.a2a import Agent
from tests.fakes.server import FakeServer
from tests.harness.waiting import free_port
from turns.models import AgentHold
from turns.recovery.heartbeats import OwnHeartbeat, Role

pytestmark = pytest.mark.django_db


class Models(FakeServer):
    async def handle(self, request):
        assert (request.method, request.path) == ("GET", "/v1/models")
        if request.headers["Authorization"] != "Bearer right":
            return web.Response(status=401, text="canary")
        return web.json_response({"data": [{"id": "tiny"}]})


@pytest.fixture
def doctor(configure, settings):
    def run(config):
        configure(config)
        settings.CONFIG_PATH = settings.HOME
        output = io.StringIO()
        try:
            call_command("doctor", stdout=output)
        except CommandError:
            return False, output.getvalue()
        return True, output.getvalue()

    return run


def model(url, key, name="assistant"):
    return f'[agents.{name}]\nkind = "openai"\nurl = "{url}/v1"\nmodel = "tiny"\napi_key = {key}\n'


def test_a_sound_set_up_passes_and_nothing_is_sent(doctor, receiver):
    with Models() as models:
        passed, output = doctor(model(models.url, '"right"') + receiver.config())

    assert passed, output
    assert "ok    agents.assistant" in output
    assert "ok    channels.shop" in output
    assert receiver.calls == []


def test_every_fault_is_named_with_its_fix(doctor, receiver):
    receiver.down()
    unreachable = f'[agents.far]\nkind = "a2a"\nurl = "http://127.0.0.1:{free_port()}"\n'
    with Models() as models:
        agents = model(models.url, '"canary"') + model(models.url, '{ env = "UNSET_KEY" }', "other") + unreachable
        passed, output = doctor(agents + receiver.config())

    assert not passed
    assert "FAIL  agents.assistant: The agent refuses our key (bad_key)" in output
    assert "agents.other.api_key: the environment variable UNSET_KEY is not set" in output
    assert "FAIL  agents.far" in output
    assert "FAIL  channels.shop: cannot be reached" in output
    assert "canary" not in output


def test_an_a2a_server_is_recognised(doctor):
    with Agent() as agent:
        assert "speaks A2A 1.0" in doctor(f'[agents.assistant]\nkind = "a2a"\nurl = "{agent.url}"')[1]


def test_a_held_agent_fails_although_its_list_of_models_needs_no_key(doctor):
    AgentHold.objects.create(id="assistant", code="no_credit", held_at=OwnHeartbeat(Role.WORKER).beat())
    with Models() as models:
        passed, output = doctor(model(models.url, '"right"'))
    assert not passed
    assert "the service last could not use it, and keeps trying. The model's account has no credit left" in output


def test_a_missing_gateway_is_noticed(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(tmp_path))
    config = config_lines("raven", {"weixin": 4000})
    assert "FAIL  agents.raven: no gateway has run here" in doctor(config)[1]

    with locks.gateway_file("raven").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        assert doctor(config)[0]
    assert "FAIL  agents.raven: Raven's gateway is not running; run `raven-reliability-gateway`" in doctor(config)[1]
    assert doctor(config.replace("raven-weixin", "shop"))[0]
