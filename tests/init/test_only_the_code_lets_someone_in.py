"""`init` learns the owner's id from a code, lets no stranger in, and takes no message from the service."""

import re

import pytest
from pydantic import create_model

from raven_reliability.channels.weixin import Weixin, pairing
from raven_reliability.config.schema import CHANNEL_KINDS
from raven_reliability.init.owner import Visit
from tests.fakes import discord_world, weixin
from tests.fakes import slack as team
from tests.fakes.discord import FakeDiscord
from tests.fakes.telegram import PERSON, FakeTelegram, Refused

STRANGER = {"from": {"id": 666, "is_bot": False}}


@pytest.fixture
def telegram():
    with FakeTelegram() as telegram:
        telegram.flags = f"--agent echo --channel telegram --channel-api-url {telegram.url}"
        telegram.flags += f" --channel-bot-token {telegram.token}"
        yield telegram


def test_telegram_keeps_every_message_and_a_stranger_who_writes_first_stays_out(init, telegram):
    def write(code):
        telegram.write(666, "hello 12345678", **STRANGER)
        telegram.write(666, f"hello 00000000 {code[6:]}", **STRANGER)
        telegram.write(PERSON, code.title())
        telegram.write(666, code, **STRANGER)

    telegram.write(PERSON, "written before")
    init.on_code = write

    assert init(telegram.flags).channels["telegram"].allow_from == [str(PERSON)]
    assert len(telegram.updates) == 5
    assert not any("offset" in call for call in telegram.made("getUpdates"))
    assert not telegram.sent


def test_without_the_code_nobody_is_let_in(init, telegram):
    init.on_code = lambda code: telegram.write(666, "let me in", **STRANGER)
    assert "the code did not come" in init.refusal(f"{telegram.flags} --wait 0.2")


def test_a_bot_that_a_channel_has_is_not_listened_to(init, telegram):
    init(f"{telegram.flags} --channel-allow-from 1,2")
    assert "is that of channels.telegram" in init.refusal(telegram.flags)
    assert not telegram.made("getUpdates")


def test_if_another_program_listens_the_id_can_be_typed(init, telegram):
    telegram.faults["getUpdates"].append(Refused(409, "Conflict: terminated by other getUpdates request"))
    answers = [("user id", ""), ("user id", "@me"), ("all the same", ""), ("user id", "7")]

    assert init(telegram.flags, answers).channels["telegram"].allow_from == ["7"]
    assert "another_poller" in init.shown
    assert len(telegram.made("getUpdates")) == 1


def test_slack_is_left_to_send_everything_again(init, monkeypatch):
    async def accept(visit, messages=(), **more):
        """The code follows in a batch of its own, so that the listener has done all that it does with the first."""
        await usual(visit, messages, **more)
        if messages and not visit.owner:
            slack.push(slack.store("D1", re.search(r"hello \d+", init.shown)[0]))

    usual = Visit.accept
    monkeypatch.setattr(Visit, "accept", accept)
    init.on_code = lambda code: slack.push(slack.store("D2", "hi", user="UOTHER"))
    with team.FakeSlack() as slack:
        flags = f"--agent echo --channel slack --channel-api-url {slack.url}/api/ --channel-bot-token {team.BOT_TOKEN}"
        assert "needs --channel-allow-from" in init.refusal(f"{flags} --channel-signing-secret secret")
        config = init(f"{flags} --channel-app-token {team.APP_TOKEN}")

    assert (config.channels["slack"].allow_from, slack.acks) == ([team.PERSON], [])


def test_discord_hears_the_code_in_a_direct_message(init):
    def write(code):
        discord.write(discord.direct(discord_world.STRANGER), "hello", author=discord_world.STRANGER)
        discord.write(discord.direct(), code)

    init.on_code = write
    with FakeDiscord() as discord:
        flags = f"--agent echo --channel discord --channel-api-url {discord.url}/api/v10"
        config = init(flags, [("token", discord_world.BOT_TOKEN), ("user id", "")])

    assert config.channels["discord"].allow_from == [discord_world.PERSON]
    assert ("oauth2/authorize" in init.shown, discord.called("post")) == (True, [])


def test_on_weixin_the_owner_is_whoever_scans_and_nothing_is_polled(init, monkeypatch):
    monkeypatch.setattr(pairing, "BETWEEN_POLLS_SECONDS", 0)
    with weixin.FakeWeixin() as gateway:
        gateway.faults["get_bot_qrcode"], gateway.number_on_phone = [503], "42"
        monkeypatch.setitem(CHANNEL_KINDS, "weixin", create_model("Here", __base__=Weixin, api_url=(str, gateway.url)))
        answers = [("try again", ""), ("number on the phone", "42")]
        channel = init("--agent echo --channel weixin", answers).channels["weixin"]

    assert (channel.allow_from, channel.login.token) == ([weixin.PERSON], gateway.token)
    assert channel.bot_token.file  # which `login` can renew
    assert not gateway.calls["getupdates"]
