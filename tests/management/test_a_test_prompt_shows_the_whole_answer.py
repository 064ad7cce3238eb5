"""`doctor --try` is the one place where an operator reads an agent's own words."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from django.core.management import CommandError, call_command

from tests.agents.openclaw.real import TOKEN
from tests.agents.openclaw.stand_in import StandIn
from tests.fakes.a2a import Agent
from tests.fakes.hermes import KEY, FakeHermes
from tests.fakes.model import Model, streamed
from tests.harness.waiting import until
from turns.runners.trial import PROMPT

pytestmark = pytest.mark.django_db
NO_CREDIT = "credit balance exhausted 余额不足"


@pytest.fixture
def tried(configure, settings):
    def run(config, name="assistant"):
        configure(config)
        settings.CONFIG_PATH = settings.HOME
        output = io.StringIO()
        try:
            call_command("doctor", "--try", name, stdout=output)
        except CommandError as error:
            return False, f"{output.getvalue()}{error}"
        return True, output.getvalue()

    return run


def table(kind, keys):
    return f'[agents.assistant]\nkind = "{kind}"\n{keys}'


def test_only_the_named_agent_is_asked(tried):
    with Model() as model, Model() as other:
        passed, output = tried(model.config() + other.config("other"))
        assert "no agent typo. The agents are: assistant" in tried(model.config(), "typo")[1]

    assert (passed, f"re: {PROMPT}" in output) == (True, True)
    assert (model.prompts(), other.calls) == ([[PROMPT]], [])


@pytest.mark.parametrize(
    "response",
    [
        lambda: web.json_response({"error": {"message": f"{NO_CREDIT} for sk-canary"}}, status=402),
        lambda: web.Response(text=f"\x1b[2J{'.' * 9000}{NO_CREDIT} for sk-canary", status=502),
        lambda: streamed(f'data: {{"error": {{"message": "{NO_CREDIT}"}}}}\n\n'.encode()),
    ],
    ids=["json", "a proxy's page", "in a stream"],
)
def test_a_models_error_is_shown_without_the_key_or_control_characters(tried, response):
    async def answer(body, request):
        return response()

    with Model() as model:
        model.answer = answer
        passed, output = tried(model.config(extra='api_key = "sk-canary"'))

    assert (passed, NO_CREDIT in output, "canary" in output, "\x1b" in output) == (False, True, False, False)


def test_hermes_says_why_its_run_failed(tried):
    async def fail(run):
        raise RuntimeError(NO_CREDIT)

    with FakeHermes() as hermes:
        config = table("hermes", f'url = "{hermes.url}"\napi_key = "{KEY}"')
        assert tried(config)[0]
        hermes.script = fail
        passed, output = tried(config)

    assert (passed, NO_CREDIT in output, len(hermes.sessions)) == (False, True, 2)


def test_openclaw_says_why_its_run_failed(tried):
    with StandIn() as gateway, ThreadPoolExecutor() as pool:
        pool.submit(lambda: until(lambda: gateway.started) and gateway.tell("chat", state="error", why=NO_CREDIT))
        passed, output = tried(table("openclaw", f'url = "{gateway.url}"\napi_key = "{TOKEN}"'))

    assert (passed, NO_CREDIT in output, gateway.started) == (False, True, [PROMPT])


def test_an_a2a_server_is_quoted(tried):
    async def refuse(call, request, forward):
        if call["method"] == "SendMessage":
            return web.json_response({"error": {"code": -32603, "message": NO_CREDIT}})

    with Agent() as agent:
        passed, output = tried(config := table("a2a", f'url = "{agent.url}"'))
        assert (passed, f"did {PROMPT}" in output) == (True, True)
        agent.front = refuse
        passed, output = tried(config)

    assert (passed, NO_CREDIT in output) == (False, True)


def test_a_function_runs_with_its_steps(tried, tmp_path, monkeypatch):
    (tmp_path / "tried_agent.py").write_text("def answer(run):\n    return run.step('shout', run.text.upper)\n")
    monkeypatch.chdir(tmp_path)
    passed, output = tried(table("python", 'target = "tried_agent.answer"\nsteps = true'))
    assert (passed, PROMPT.upper() in output) == (True, True), output


def test_a_pull_agent_is_not_said_to_have_answered(tried):
    passed, output = tried(table("pull", ""))
    assert (passed, "raven-reliability chat" in output) == (False, True)
