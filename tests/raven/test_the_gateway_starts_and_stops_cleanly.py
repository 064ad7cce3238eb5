import tomllib

import pytest

from tests.harness.waiting import until
from tests.raven.script import HOLD

pytestmark = pytest.mark.raven


def test_print_config_names_each_enabled_channel(idle_rig):
    config = tomllib.loads(idle_rig.run("--print-config").stdout)
    assert set(config["channels"]) == set(config["clients"]["raven"]["channels"]) == {"raven-weixin", "raven-telegram"}


def test_a_missing_hook_stops_the_launcher_and_names_the_versions_that_work(idle_rig):
    ended = idle_rig.run(RAVEN_LACKS="raven.channels.intake:Intake.set_submit")
    assert ended.returncode == 1
    assert "lacks raven.channels.intake:Intake.set_submit. The versions that work: 0.1.9" in ended.stderr


def test_a_wrong_token_stops_the_launcher_with_the_fix(rig):
    ended = rig.run(RAVEN_RELIABILITY_TOKEN="a-token-that-nobody-was-given")
    assert ended.returncode == 1
    assert "Set RAVEN_RELIABILITY_TOKEN to the token of [clients.raven]" in ended.stderr


def test_an_unconfigured_channel_stops_the_launcher_with_the_fix(rig):
    (path := rig.folder / "other.json").write_text('{"channels": {"dingtalk": {"enabled": true}}}')
    ended = rig.run("--config", path)
    assert ended.returncode == 1
    assert "Raven has dingtalk enabled, but this token has no channel raven-dingtalk" in ended.stderr
    assert "--print-config" in ended.stderr


def test_a_redelivered_restart_does_not_loop(rig):
    message_id = rig.write("restart", "/restart")
    until(lambda: rig.starts == 2, 180, "the gateway to come back")
    rig.write("restart", "/restart", message_id=message_id)
    rig.say("restart")
    assert rig.hears("restart", 2) == ["Restarting...", "done restart"]
    assert rig.service.rows("SELECT count(*) FROM turns_turn") == [(2,)]
    assert rig.starts == 2


def test_sigterm_lets_a_turn_finish_and_sends_its_reply(rig):
    rig.say("leaving", rig.effect("leaving"), HOLD)
    rig.holds("leaving")
    rig.process.terminate()
    rig.model.released.add("leaving")
    assert rig.process.wait(90) == 0, rig.log
    assert rig.shown("leaving") == ["done leaving"]
    assert rig.settled("leaving") == [("completed", None)]
