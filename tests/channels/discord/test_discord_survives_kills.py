import json

from tests.fakes.discord import FakeDiscord
from tests.fakes.discord_world import BOT_TOKEN
from tests.harness.waiting import until


def stored_cursor(service):
    ((cursor,),) = service.rows("SELECT cursor FROM outbox_channel")
    return json.loads(cursor) if isinstance(cursor, str) else cursor


def test_each_kill_is_followed_by_a_resume_or_by_history_and_no_identify_goes_uncounted(make_service):
    with FakeDiscord() as discord:
        gateway, chat = discord.gateway, discord.direct()
        gateway.faults = ["silence"]
        config = '[agents.assistant]\nkind = "echo"\n' + discord.config(placeholder=1000, keys='while_busy = "queue"')
        service = make_service(config).start()
        until(lambda: gateway.identifies)
        service.kill()
        assert stored_cursor(service)["identifies"]["count"] == 1

        service.start()
        until(lambda: stored_cursor(service)["session"])
        service.kill()
        for text in ("one", "two", "three"):
            discord.write(chat, text)
        service.start()
        until(lambda: len(discord.shown(chat)) == 3)
        assert (gateway.identifies, discord.called("history")) == (2, [])

        service.kill()
        gateway.sessions.clear()
        discord.write(chat, "four")
        service.start()
        until(lambda: "four" in discord.shown(chat))
        assert (discord.shown(chat), gateway.identifies) == (["one", "two", "three", "four"], 3)
        assert BOT_TOKEN not in service.log + str(stored_cursor(service))
