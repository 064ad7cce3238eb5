import asyncio
import stat

import pytest

from outbox.base.http import open_session
from raven_reliability.channels.weixin import pairing
from raven_reliability.config import loading
from raven_reliability.errors import SetupError
from raven_reliability.login.command import main
from tests.fakes.weixin import PERSON, FakeWeixin
from tests.harness.waiting import until

AGENT = '[agents.assistant]\nkind = "echo"\n'
IN_A_FILE = '{ file = "secrets/weixin" }'


@pytest.fixture
def home(tmp_path, monkeypatch, weixin):
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(tmp_path))
    monkeypatch.setattr(pairing, "BETWEEN_POLLS_SECONDS", 0)
    (tmp_path / "config.toml").write_text(AGENT + weixin.config(token=IN_A_FILE, allow_from="[]"))
    return tmp_path


def examine(home):
    async def findings():
        async with open_session() as http:
            return await loading.load(home / "config.toml").channels["shop"].examine(http)

    return [(finding.ok, finding.text) for finding in asyncio.run(findings())]


def test_the_first_login_needs_neither_the_file_nor_an_id(home, weixin, capsys):
    problems = dict(loading.load(home / "config.toml").problems())
    assert [("raven-reliability login" in fix) for fix in problems.values()] == [True, True]
    weixin.scans = [{"status": "wait"}, {"status": "expired"}, {"status": "scaned"}]
    weixin.faults["get_qrcode_status"] = [502]
    assert main([]) == 0
    (file,) = (home / "secrets").iterdir()
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (f"{weixin.token}\n", 0o600)
    printed = capsys.readouterr().out
    assert f'allow_from = ["{PERSON}"]' in printed
    assert [part in printed for part in ("▀", f"{weixin.url}/code2", weixin.token)] == [True, True, False]
    assert examine(home) == [(True, "Weixin accepts the token")]
    weixin.token = "another"
    assert [(ok, "Run `raven-reliability login" in text) for ok, text in examine(home)] == [(False, True)]


def test_a_login_follows_a_redirect_asks_for_the_number_and_keeps_its_server(home, weixin, monkeypatch):
    with FakeWeixin() as other:
        other.token, other.number_on_phone, typed = "theirs", "42", iter(["41", "42"])
        monkeypatch.setattr("builtins.input", lambda _: next(typed))
        weixin.scans = [{"status": "scaned_but_redirect", "redirect_host": f"127.0.0.1:{other.port}"}]
        main(["shop"])
        assert examine(home) == [(True, "Weixin accepts the token")]
        assert (len(other.calls["getconfig"]), weixin.calls["getconfig"]) == (1, [])


@pytest.mark.parametrize(
    ("scans", "why"),
    [
        ([{"status": "expired"}] * 3, "No code was confirmed"),
        ([{"status": "confirmed"}], "gave no token"),
        ([{"status": "confirmed", "bot_token": "new", "baseurl": "ftp://127.0.0.1"}], "cannot be used"),
        ([{"status": "verify_code_blocked"}], "wrong too often"),
        ([{"ret": -3}], "refused the login"),
    ],
)
def test_a_login_that_fails_leaves_the_old_token(home, weixin, scans, why):
    main([])
    weixin.scans, weixin.token = scans, "new"
    with pytest.raises(SetupError, match=why):
        main([])
    assert [file.read_text() for file in (home / "secrets").iterdir()] == ["mock\n"]


@pytest.mark.parametrize(
    ("token", "arguments", "why"),
    [('"pasted"', [], "must name a file"), ('{ file = "." }', [], "Cannot write"), (IN_A_FILE, ["x"], "channel: shop")],
)
def test_nobody_is_asked_to_scan_for_a_token_that_could_not_be_saved(home, weixin, token, arguments, why):
    (home / "config.toml").write_text(AGENT + weixin.config(token=token))
    with pytest.raises(SetupError, match=why):
        main(arguments)
    assert not weixin.calls


def test_a_running_service_takes_up_a_new_login_and_answers_what_waited(make_service, weixin):
    service = make_service(AGENT + weixin.config(token=IN_A_FILE))
    assert "Start the service" in service.command("login").stdout
    service.start()
    until(lambda: weixin.calls["getupdates"])
    weixin.token = "renewed"
    until(lambda: service.rows("SELECT deaf_code FROM outbox_channel") == [("login_expired",)])
    weixin.write(PERSON, "anyone there?")
    assert "The running service has taken it up." in service.command("login").stdout
    until(lambda: weixin.shown[PERSON] == ["anyone there?"])
