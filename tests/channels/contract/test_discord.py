import json

import pytest

from tests.channels.contract.suite import call_with, check_contract
from tests.channels.contract.talk import check_talk
from tests.channels.discord import openapi
from tests.fakes.discord import FakeDiscord, route_of
from tests.fakes.discord_world import BEN, BOT, PERSON
from tests.harness.waiting import until

CALLS = {"react": "reaction", "unreact": "remove reaction", "delete": "remove placeholder", "history": "fetch"}


class DiscordPlatform(FakeDiscord):
    policy, chunk_length = "look", 1500
    calls = ("reaction", "placeholder", "chunk 1", "chunk 2", "chunk 3", "remove reaction")
    silent_calls = ("remove placeholder",)
    talk_calls = ("fetch", "draft", "question", "retire buttons")
    forgets_nonces = False

    def config(self, url, delay=0.2):
        return super().config(url, placeholder=delay, allow_from=(PERSON, BEN))

    def connect(self, service):
        self.service = service
        until(lambda: self.gateway.connected)

    def crash(self):
        """As if the service then stayed down for long."""
        if self.forgets_nonces:
            self.nonces.clear()
            aging = "UPDATE outbox_message SET first_tried_at = '2020-01-01 00:00:00' WHERE first_tried_at IS NOT NULL"
            self.service.rows(f"{aging} RETURNING id")

    def new_conversation(self):
        return self.new_thread()

    def begin_thread(self, conversation, text):
        super().write(conversation, text)

    def write(self, conversation, text, author=PERSON, *arguments, **fields):
        return super().write(conversation, text if author == BOT else f"<@{BOT}> {text}", author, *arguments, **fields)

    def press(self, conversation, *clicks):
        for button, other in [(self.button(conversation, label), other) for label, other in clicks]:
            self.click(button, BEN if other else PERSON)

    def classify(self, method, path, body):
        name, ids = route_of(method, path)
        if name in ("post", "edit"):
            said = json.loads(body)
            return ids[0], call_with(said["content"]) if "content" in said else "retire buttons"
        return name in CALLS and (ids[0], CALLS[name])


@pytest.mark.parametrize("forgets_nonces", [False, True])
def test_a_kill_around_any_call_leaves_the_whole_answer_once(make_service, forgets_nonces):
    with DiscordPlatform() as discord:
        discord.forgets_nonces = forgets_nonces
        check_contract(discord, make_service)
    assert not forgets_nonces or discord.called("history")
    openapi.check(discord.requests)


def test_a_kill_in_mid_conversation_leaves_one_whole_answer_for_each_run(make_service):
    with DiscordPlatform() as discord:
        check_talk(discord, make_service)
    assert discord.gateway.identifies == 1
    openapi.check(discord.requests)
