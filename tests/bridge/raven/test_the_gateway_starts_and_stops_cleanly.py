import pytest

from tests.bridge.raven.script import HOLD
from tests.harness.waiting import until

pytestmark = pytest.mark.raven


@pytest.fixture
def rig(idle_rig):
    if not idle_rig.process or idle_rig.process.poll() is not None:
        idle_rig.start()
    return idle_rig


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
    starts, turns = rig.starts, len(rig.service.rows("SELECT id FROM turns_turn"))
    message_id = rig.write("restart", "/restart")
    until(lambda: rig.starts == starts + 1, 180, "the gateway to come back")
    rig.write("restart", "/restart", message_id=message_id)
    rig.say("restart")
    assert rig.hears("restart", 2) == ["Restarting...", "done restart"]
    assert len(rig.service.rows("SELECT id FROM turns_turn")) == turns + 2
    assert rig.starts == starts + 1


def test_sigterm_lets_a_turn_finish_and_sends_its_reply(rig):
    rig.service.restart()  # an earlier gateway's abandoned long poll could hold the reply for a lease period
    rig.say("leaving", rig.effect("leaving"), HOLD)
    rig.holds("leaving")
    rig.process.terminate()
    rig.model.released.add("leaving")
    assert rig.process.wait(90) == 0, rig.log
    assert rig.shown("leaving") == ["done leaving"]
    assert rig.settled("leaving") == [("completed", None)]


def test_a_message_that_comes_during_the_shutdown_is_kept(idle_rig):
    rig = idle_rig
    rig.kill()
    (linger := rig.folder / "linger").touch()
    rig.start()
    rig.say(31)
    rig.hears(31)
    rig.process.terminate()
    until(lambda: "Lingering" in rig.log)
    rig.say(32)
    until(lambda: not rig.telegram.updates, what="the update to be confirmed")
    linger.unlink()
    assert rig.process.wait(90) == 0
    rig.start()
    assert rig.hears(32) == ["done 32"]
