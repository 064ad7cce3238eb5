"""The README's way to a bot, in a real terminal and on a real homeserver."""

import shutil

from tests.fakes.model import Model
from tests.fakes.telegram import FakeTelegram
from tests.harness.service import COMMAND
from tests.harness.waiting import until
from tests.init.terminal import Terminal


def test_init_alone_makes_a_matrix_bot_that_answers_only_its_owner(make_service, synapse):
    service = make_service("")
    shutil.rmtree(service.home)
    bot, owner, stranger = map(synapse.register, ["bot", "owner", "stranger"])
    with Model(models=["tiny"]) as model:
        with Terminal([*COMMAND, "init"], service.env) as terminal:
            terminal.answer("A number", "openai")
            terminal.answer("address", f"{model.url}/v1")
            for question in ("API key", "A number", "bare model", "test prompt"):
                terminal.answer(question)
            terminal.answer("A number", "matrix")
            for password in ("mistyped", "password"):
                terminal.answer("homeserver's address", synapse.url)
                terminal.answer("access token")
                terminal.answer("user name", bot.id)
                terminal.answer("password", password)
            terminal.answer("user id")
            code = terminal.expect(r"hello \d{8}")
            stranger.say(theirs := stranger.invite(bot), "hello 12345678")
            until(lambda: theirs in bot.rooms())
            owner.say(room := owner.invite(bot), code)
            terminal.expect("raven-reliability serve")
            assert terminal.process.wait(60) == 0
            assert "mistyped" not in terminal.shown
        assert bot.rooms() == [room]

        service.start("--bind", f"127.0.0.1:{service.port}")
        until(lambda: service.rows("SELECT 1 FROM outbox_channel WHERE name = 'matrix' AND heard_at IS NOT NULL"))
        owner.say(room, "Are you there?")
        until(lambda: any("Are you there?" in reply for reply in owner.sees(room, bot)))

    assert f'allow_from = ["{owner.id}"]' in (service.home / "config.toml").read_text()


def test_ctrl_c_while_the_code_is_awaited_leaves_nothing(make_service):
    service = make_service("")
    shutil.rmtree(service.home)
    with FakeTelegram() as telegram:
        flags = ["--agent", "echo", "--channel", "telegram", "--channel-api-url", telegram.url]
        with Terminal([*COMMAND, "init", *flags], service.env) as terminal:
            terminal.answer("token", telegram.token)
            terminal.answer("user id")
            terminal.expect("Waiting")
            terminal.type("\x03")
            terminal.expect("was not changed")
            assert terminal.process.wait(60) == 130
            assert telegram.token not in terminal.shown
    assert not service.home.exists()
