"""`init` tries each answer, adds to what is there, and writes all or nothing."""

import fcntl
import stat
from typing import Annotated

import pytest
from aiohttp import web

from outbox.base.secret import Secret
from outbox.base.section import Ask
from outbox.transport import Transport
from raven_reliability.config import editing, home
from raven_reliability.config.schema import CHANNEL_KINDS
from raven_reliability.work.environment import Setup
from tests.fakes.hermes import KEY, FakeHermes
from tests.fakes.model import Model
from tests.fakes.telegram import FakeTelegram
from tests.harness.waiting import free_port

OLDER = '# Mine\n[agents.assistant]  # for now\nkind = "echo"\n\n# Keep this low\n[server]\nworkers = 1'


@pytest.fixture
def model():
    with Model(models=["tiny", "large"], key="sk-canary") as model:
        yield model


def with_a_file(init, text):
    init.folder.mkdir()
    init.path.write_bytes(text.encode())


def test_wrong_answers_are_asked_again_and_the_servers_models_are_offered(init, model):
    answers = [("number or a name", "openai"), ("address", "localhost"), ("address", f"{model.url}/v1")]
    answers += [("API key", "wrong"), ("all the same", ""), (f"[{model.url}/v1]", ""), ("API key", "sk-canary")]
    answers += [("[tiny]", "9"), ("[tiny]", "2"), ("bare model", "sure"), ("bare model", "y")]
    answers += [("test prompt", ""), ("number or a name", "none")]

    config = init("", answers)

    agent = config.agents["assistant"]
    assert (agent.model, agent.api_key.reveal(), agent.replay_safe) == ("large", "sk-canary", True)
    assert [call["model"] for call in model.calls] == ["large"]
    assert config.channels["local"].agent == "assistant"
    assert "9\n  That is not on the list.\n" in init.shown
    assert "sure\n  Answer y or n.\n" in init.shown
    assert "canary" not in init.shown + init.path.read_text()
    assert {stat.S_IMODE(path.stat().st_mode) for path in init.files()} == {0o600}
    assert init.shown.endswith("raven-reliability serve\n\nThen talk to it with `raven-reliability chat`.\n")


def test_a_script_is_told_what_is_missing_or_wrong_and_nothing_is_written(init, model, tmp_path):
    async def no_credit(body, request):
        return web.Response(status=402, text="credit balance exhausted")

    (tmp_path / "key").write_text("sk-canary\n", "utf-16")
    flags = f"--channel none --agent openai --agent-url {model.url}/v1 --agent-api-key @{tmp_path}/key"
    model.answer = no_credit

    assert "Give --agent and one of" in init.refusal("")
    assert "needs --agent-url" in init.refusal("--agent openai")
    assert "--agent-url: must be a URL" in init.refusal("--agent openai --agent-url localhost")
    assert "--agent-model does not go with echo" in init.refusal("--agent echo --agent-model tiny")
    assert "needs --agent-model. The server offers: tiny, large" in init.refusal(flags)
    assert "credit balance exhausted" in init.refusal(f"{flags} --agent-model tiny --try")
    assert not init.folder.exists()
    assert init(f"{flags} --agent-model tiny --agent-stream false").agents["assistant"].stream is False


def test_an_agent_that_is_down_is_taken_only_if_that_is_wanted(init):
    flags = f"--channel none --agent hermes --agent-url http://127.0.0.1:{free_port()}"
    assert "--no-check" in init.refusal(flags)
    assert init(f"{flags} --no-check").agents["assistant"].kind == "hermes"
    assert init(flags, [("API_SERVER_KEY", "key"), ("all the same", "y")]).agents["hermes"].kind == "hermes"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_added_to_and_keeps_every_line(init, receiver, newline):
    with_a_file(init, older := OLDER.replace("\n", newline))
    with FakeHermes() as hermes:
        agent = f"--agent hermes --agent-url {hermes.url} --agent-api-key {KEY}"
        config = init(f"{agent} --channel webhook --channel-url {receiver.url}")

    text = init.path.read_bytes().decode()
    assert text.startswith(older)
    assert text.count("\n") == text.count(newline)
    assert (config.channels["webhook"].agent, config.clients["webhook"].channels) == ("hermes", ["webhook"])
    assert list(config.problems()) == []


def test_an_agent_that_is_there_gets_a_channel_and_a_running_service_a_reload(init):
    with_a_file(init, 'agents = { old = { kind = "echo" } }\nchannels = {}\nclients = {}\n')
    (init.folder / "control").mkdir()
    with (init.folder / "control/0.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        config = init("", [("number or a name", "1"), ("number or a name", "pull")])

    assert (list(config.agents), config.channels["pull"].agent, list(config.problems())) == (["old"], "old", [])
    assert "raven-reliability reload" in init.shown
    assert "There is a [channels.pull] already" in init.refusal("--agent-name old --channel pull --channel-name pull")


def test_an_acp_agent_gets_a_token_that_work_finds(init):
    config = init("--agent pull --agent-name coder --channel none")
    assert Setup().token("coder") == config.clients["coder"].token[0].reveal()
    assert "work --agent coder --acp -- COMMAND" in init.shown


def test_a_function_that_is_mended_meanwhile_is_imported_again(init, tmp_path, monkeypatch):
    def mend():
        (tmp_path / "late_agent.py").write_text("def answer(run): ...")
        return ""

    monkeypatch.chdir(tmp_path)
    config = init("--agent python --channel none", [("function", "late_agent.answer"), ("function", mend)])
    assert config.agents["assistant"].target == "late_agent.answer"


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), EOFError()])
def test_ctrl_c_at_the_last_question_leaves_nothing(init, stop):
    with FakeTelegram() as telegram, pytest.raises(KeyboardInterrupt):
        init(
            f"--agent echo --channel telegram --channel-api-url {telegram.url}",
            [("token", telegram.token), ("user id", stop)],
        )
    assert not init.folder.exists()


def test_a_failed_write_takes_its_secrets_back(init, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    home.prepare(with_config=True)
    monkeypatch.setattr(editing, "replace", full)
    assert "No space left" in init.refusal("--agent pull --channel pull")


def test_an_edit_made_during_the_questions_stays_and_so_does_anothers_secret(init):
    def edit():
        init.path.write_text(f"{OLDER}\n# meanwhile\n")
        return "pull"

    with_a_file(init, OLDER)
    (init.folder / "secrets").mkdir()
    (theirs := init.folder / "secrets/clients.pull.token").write_text("theirs")

    config = init("--agent-name assistant", [("number or a name", edit)])

    assert "# meanwhile" in init.path.read_text()
    assert theirs.read_text() == "theirs" != config.clients["pull"].token[0].reveal()


def test_a_new_kind_is_asked_for_by_its_fields_alone(init, monkeypatch):
    class Pigeon(Transport):
        """By air."""

        loft: int
        ring: Annotated[Secret, Ask("The number on its ring")]
        feed: str = "corn"

    monkeypatch.setitem(CHANNEL_KINDS, "pigeon", Pigeon)
    answers = [("number or a name", "pigeon"), ("loft", "high"), ("loft", "3"), ("its ring", "canary")]
    channel = init("--agent echo --channel-feed peas", answers).channels["pigeon"]

    assert (channel.loft, channel.ring.reveal(), channel.feed) == (3, "canary", "peas")
    assert ("By air" in init.shown, "canary" in init.shown) == (True, False)
