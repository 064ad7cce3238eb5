"""The admin, `status`, `doctor` and the runbook explain a code in the same words, and never show a secret."""

import io
import re
from contextlib import suppress
from html import unescape

import pytest
from django.core.management import CommandError, call_command

from outbox.messages.conversations import register_channels
from outbox.models import Channel
from raven_reliability.config.schema import AGENT_KINDS, CHANNEL_KINDS
from tests.factories import TurnFactory
from tests.fakes.telegram import FakeTelegram, Refused
from tests.harness import runbook
from tests.harness.operators import CHANNELS, DELIVERIES, TURNS
from tests.harness.steps import claim, complete, report, sends
from turns.models import AgentHold
from turns.monitoring import causes
from turns.recovery.heartbeats import OwnHeartbeat, Role
from turns.runners.base import Failure
from turns.runs.results import finish

pytestmark = pytest.mark.django_db

AGENT = '[agents.assistant]\nkind = "echo"\n'
KEYS = {
    "telegram": 'api_url = "http://127.0.0.1:9"\nbot_token = {secret}',
    "matrix": 'homeserver = "http://127.0.0.1:9"\naccess_token = {secret}',
    "discord": 'api_url = "http://127.0.0.1:9"\nbot_token = {secret}',
    "weixin": 'api_url = "http://127.0.0.1:9"\nbot_token = {secret}',
    "slack": 'api_url = "http://127.0.0.1:9"\nbot_token = {secret}\napp_token = {secret}',
}


def channel(kind, secret='"1:canary"'):
    keys = KEYS[kind].format(secret=secret)
    return f'{AGENT}[channels.shop]\nkind = "{kind}"\nagent = "assistant"\nallow_from = ["*"]\n{keys}'


def plain(words):
    return " ".join(str(words).replace("`", "").split())


def words_of(page):
    return plain(unescape(re.sub("<[^>]*>", " ", re.sub("</?code>", "", page.text))))


def run(command):
    with suppress(CommandError):
        call_command(command, stdout=(output := io.StringIO()))
    return plain(output.getvalue())


@pytest.fixture
def everywhere(admin_client, settings):
    def read():
        settings.CONFIG_PATH = settings.HOME
        OwnHeartbeat(Role.WORKER).beat()
        pages = ("/admin/", f"{CHANNELS}{Channel.objects.get().pk}/change/")
        return [*(words_of(admin_client.get(path)) for path in pages), run("status"), run("doctor")]

    register_channels(["shop"])
    return read


@pytest.mark.parametrize(
    ("kind", "trouble", "key", "remedy"),
    [
        ("telegram", {"deaf_code": "bad_token"}, "bot_token", "@BotFather"),
        ("matrix", {"held_code": "M_UNKNOWN_TOKEN", "held_at": "2000-01-01T00:00Z"}, "access_token", "Log the bot in"),
        ("slack", {"deaf_code": "token_revoked"}, "bot_token", "Reinstall the app"),
        ("slack", {"deaf_code": "bad_app_token"}, "app_token", "xapp-"),
        ("discord", {"deaf_code": "bad_token"}, "bot_token", "Developer Portal"),
        ("weixin", {"deaf_code": "login_expired"}, "bot_token", "raven-reliability login shop"),
    ],
)
def test_a_refused_token_is_named_everywhere_with_its_remedy(configure, everywhere, kind, trouble, key, remedy):
    configure(channel(kind))
    Channel.objects.update(**trouble)
    why = plain(causes.of_channel("shop", next(iter(trouble.values()))))

    assert (f"channels.shop.{key} is written in config.toml" in why, remedy in why) == (True, True)
    assert [(why in shown, "canary" in shown) for shown in everywhere()] == [(True, False)] * 4


def test_a_held_agent_is_explained_everywhere_even_on_its_channels_page(configure, everywhere):
    agent = 'kind = "openai"\nurl = "http://127.0.0.1:9/v1"\nmodel = "tiny"'
    configure(channel("telegram").replace('kind = "echo"', agent))
    AgentHold.objects.create(id="assistant", code="bad_key", held_at="2000-01-01T00:00Z")

    assert all("agents.assistant.api_key is not set: add it" in shown for shown in everywhere())


def test_a_failed_turn_and_its_failed_notice_are_explained_on_their_pages(admin_client):
    turn = TurnFactory()
    finish([(claim()[0].lease_id, Failure("deadline"))])
    report(*sends(), "rejected", code="http_410")

    page = words_of(admin_client.get(f"{TURNS}{turn.id}/change/"))

    run_failed, send_failed = causes.of_agent("assistant", "deadline"), causes.of_channel("shop", "http_410")
    assert (plain(run_failed) in page, plain(send_failed) in page) == (True, True)
    assert plain(send_failed) in words_of(admin_client.get(f"{DELIVERIES}{turn.delivery_id}/change/"))


def test_a_channel_that_is_behind_gives_the_commonest_code(everywhere, clock):
    for name in "abc":
        TurnFactory(conversation=name)
    for one in claim():
        complete(one)
    for message, code in zip(sends(), ("timeout", "http_503", "http_503"), strict=True):
        report(message, "unknown", code=code)
    clock.advance(601)

    for words in everywhere()[:3]:
        assert plain(causes.of_channel("shop", "http_503")) in words


def test_a_channels_page_says_when_no_worker_is_running(admin_client):
    register_channels(["shop"])

    assert "No worker is running" in words_of(admin_client.get(f"{CHANNELS}{Channel.objects.get().pk}/change/"))


def test_doctor_explains_what_it_finds_itself_in_the_same_words(configure, settings):
    with FakeTelegram() as telegram:
        configure(AGENT + telegram.config())
        settings.CONFIG_PATH, telegram.faults["getMe"] = settings.HOME, [Refused(401, "Unauthorized")]

        assert f"FAIL channels.shop: {plain(causes.of_channel('shop', 'bad_token'))}" in run("doctor")


@pytest.mark.parametrize(
    ("secret", "source"),
    [
        ('{ env = "BOT_TOKEN" }', "the environment variable BOT_TOKEN: change that, and restart serve"),
        ('{ file = "FOLDER/token" }', "the file FOLDER/token: change that, and run raven-reliability reload"),
        ('{ env = "1:canary" }', "an environment variable"),
        ('{ file = "1:canary" }', "a file"),
    ],
)
def test_a_secrets_source_is_named_unless_it_may_be_the_secret(configure, tmp_path, monkeypatch, secret, source):
    monkeypatch.setenv("BOT_TOKEN", "1:canary")
    (tmp_path / "token").write_text("1:canary")
    configure(channel("telegram", secret.replace("FOLDER", str(tmp_path))))

    why = plain(causes.of_channel("shop", "bad_token")).replace(str(tmp_path), "FOLDER")

    assert (f"channels.shop.bot_token comes from {source}" in why, "canary" in why) == (True, False)


def test_an_unknown_code_or_a_name_that_is_gone_is_still_explained():
    assert "(odd_code)" in causes.of_channel("shop", "odd_code").meaning
    assert "--channel gone " in causes.of_channel("gone", "backlog_full").remedy
    assert "refuses our key" in causes.of_agent("gone", "bad_key").meaning


@pytest.mark.parametrize("kind", [*CHANNEL_KINDS.values(), *AGENT_KINDS.values()])
def test_each_cause_names_a_secret_that_its_kind_has_and_each_chat_platform_has_causes(kind):
    inherited = kind.__mro__[1].causes
    own = kind.causes[: -len(inherited)]

    assert {cause.secret for cause in own} <= {"", *kind.model_fields}
    assert "allow_from" not in kind.model_fields or any(cause.secret for cause in own)


OWN_CODES = {
    "lapsed stalled cannot_look cannot_tell upload_failed": CHANNEL_KINDS["discord"],
    "empty not_shown_yet stray_post": CHANNEL_KINDS["slack"],
    "too_many_rounds": CHANNEL_KINDS["matrix"],
    "claim_unconfirmed start_refused process_retired": AGENT_KINDS["python"],
    "exit_3 signal_9 command_not_started agent_not_started agent_not_signed_in agent_exited": AGENT_KINDS["pull"],
    "too_many_steps agent_refused": AGENT_KINDS["pull"],
}


@pytest.mark.parametrize(("codes", "kind"), OWN_CODES.items())
def test_a_code_of_our_own_is_not_put_down_to_the_other_end(codes, kind):
    assert [code for code in codes.split() if not any(cause.covers(code) for cause in kind.causes[:-1])] == []


def test_the_runbook_has_every_cause_as_the_code_has_it():
    assert runbook.PATH.read_text().partition(runbook.MARK)[2] == runbook.tables(), runbook.__doc__
