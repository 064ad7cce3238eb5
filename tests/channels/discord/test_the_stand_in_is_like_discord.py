"""Our stand-in proves only what we believe. So it is held against a library and a description that are not ours."""

import asyncio
import io

import discord
import pytest
from yarl import URL

from raven_reliability.channels.discord import buttons, examining, listening, posting
from tests.channels.discord import openapi
from tests.fakes.discord import Call, FakeDiscord
from tests.fakes.discord_world import BEN, BOT_TOKEN, GUILD, PERSON, ROLE


@pytest.fixture
def stand_in(monkeypatch):
    """Each address that discord.py knows leads to it."""
    with FakeDiscord() as stand_in:
        monkeypatch.setattr(discord.http.Route, "BASE", f"{stand_in.url}/api/v10")
        monkeypatch.setattr(discord.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", URL(stand_in.gateway.url))
        monkeypatch.setattr(discord.asset.Asset, "BASE", stand_in.url)
        yield stand_in


def run(script):
    async def with_a_client():
        client = discord.Client(intents=discord.Intents(**dict.fromkeys(INTENTS, True)), guild_ready_timeout=0.1)
        async with asyncio.timeout(60), client:
            await client.login(BOT_TOKEN)
            async with asyncio.TaskGroup() as tasks:
                connection = tasks.create_task(client.connect())
                await client.wait_until_ready()
                await script(client)
                connection.cancel()

    asyncio.run(with_a_client())


INTENTS = ("guilds", "guild_messages", "dm_messages", "message_content")


def test_discord_py_hears_replies_edits_reacts_and_carries_files(stand_in):
    async def script(client):
        heard = client.wait_for("message")
        thread = stand_in.new_thread()
        stand_in.write(thread, f"{client.user.mention} hello", attachments=[stand_in.file("a.txt", b"in")])
        message = await heard
        assert (message.author.id, message.mentions) == (int(PERSON), [message.guild.me])
        assert (message.channel.parent_id, message.guild.self_role.id) == (int(stand_in.general), int(ROLE))
        assert await (await message.fetch()).attachments[0].read() == b"in"

        await message.add_reaction("👀")
        quiet = discord.AllowedMentions.none()
        file = discord.File(io.BytesIO(b"out"), "b.txt")
        post = await message.reply("@everyone", file=file, allowed_mentions=quiet, nonce="once")
        assert (await message.channel.send("again", nonce="once")).id == post.id
        assert (post.reference.message_id, stand_in.reactions(thread), stand_in.pings) == (message.id, 1, [])
        await post.edit(content=f"<@{BEN}>")
        await message.remove_reaction("👀", client.user)
        assert (stand_in.shown_files(thread), stand_in.pings) == ([("b.txt", b"out", f"<@{BEN}>")], [f"<@{BEN}>"])
        await post.delete()
        with pytest.raises(discord.NotFound):
            await post.edit(content="gone")
        assert [one.id for one in await message.guild.active_threads()] == [int(thread)]

    run(script)


def test_discord_py_resumes_and_keeps_to_the_buckets_and_pages_through_history(stand_in):
    async def script(client):
        resumed, heard = client.wait_for("resumed"), client.wait_for("message")
        await asyncio.to_thread(stand_in.call, stand_in.gateway.send(7))
        stand_in.write(stand_in.direct(), "meanwhile")
        chat = (await heard).channel
        await resumed
        assert (stand_in.gateway.identifies, chat.type) == (1, discord.ChannelType.private)

        for number in range(12):
            await chat.send(str(number))
        assert [call.status for call in stand_in.called("post")] == [200] * 12
        for number in range(12, 120):
            stand_in.write(str(chat.id), str(number))
        assert [one.content async for one in chat.history(limit=120)] == [str(n) for n in reversed(range(120))]

    run(script)


def test_discord_py_gets_a_click_and_takes_its_buttons_away(stand_in):
    async def script(client):
        view = discord.ui.View().add_item(discord.ui.Button(label="Yes", custom_id="choice:key:0"))
        await client.get_channel(int(stand_in.general)).send("May I?", view=view)
        assert (
            buttons.rows("key", ["Yes"])[0]["components"][0].items() <= view.to_components()[0]["components"][0].items()
        )
        clicked = client.wait_for("interaction")
        record = stand_in.click(stand_in.button(stand_in.general, "Yes"))
        click = await clicked
        await click.response.edit_message(view=None)
        assert (click.user.id, click.guild_id) == (int(PERSON), int(GUILD))
        assert (record["answer"], stand_in.buttons(stand_in.general)) == (buttons.EDIT, [])

    run(script)


def test_our_numbers_are_discord_pys():
    names = {name for name, granted in discord.Permissions(sum(examining.PERMISSIONS)) if granted}
    sending = {"send_messages", "send_messages_in_threads", "attach_files", "add_reactions"}
    assert names == {"read_messages", "read_message_history", *sending}
    assert discord.Intents(**dict.fromkeys(INTENTS, True)).value == listening.INTENTS
    content = discord.ApplicationFlags(gateway_message_content=True, gateway_message_content_limited=True)
    assert (content.value, discord.MessageFlags.suppress_embeds.flag) == (
        examining.MESSAGE_CONTENT,
        posting.NO_PREVIEWS,
    )


@pytest.mark.skipif(not openapi.DESCRIPTION, reason="needs DISCORD_OPENAPI, as docs/development.md says")
@pytest.mark.parametrize(
    ("path", "query", "body"),
    [
        ("1/posts", {}, {}),
        ("1/messages", {"wait": "1"}, {}),
        ("1/messages", {}, {"enforceNonce": True}),
        ("1/messages", {}, {"nonce": "n" * 26}),
        ("1/messages", {}, {"allowed_mentions": {"parse": ["nobody"]}}),
    ],
)
def test_the_description_catches_a_wrong_request(path, query, body):
    assert not openapi.faults_of(Call("post", "POST", "/api/v10/channels/1/messages", {}, {}, {}))
    assert openapi.faults_of(Call("post", "POST", f"/api/v10/channels/{path}", query, body, {}))
