"""The contract, against a real Synapse."""

import json

from tests.channels.contract.suite import call_with, check_contract
from tests.channels.contract.talk import check_talk
from tests.harness.synapse import channel_table, in_thread
from tests.harness.waiting import until


class Homeserver:
    policy, chunk_length = "repeat", 7000
    calls = ("reaction", "placeholder", "chunk 1", "chunk 2", "chunk 3", "remove reaction")
    silent_calls = ("remove placeholder",)
    talk_calls = ("fetch", "draft", "question")

    def __init__(self, synapse):
        self.url, self.bot, self.person = synapse.url, synapse.register("bot"), synapse.register("person")
        self.threads = {}

    def config(self, url, delay=0):
        extra = f"placeholder_after_seconds = {delay}\nsends_per_second = 100"
        return channel_table(self.bot, self.person, url=url, extra=extra)

    def connect(self, service):
        """It joins only after its first /sync, and hears whatever follows that."""
        room = self.person.invite(self.bot)
        until(lambda: room in self.bot.call("GET", "joined_rooms")["joined_rooms"])

    def new_conversation(self):
        return self.person.room_with(self.bot)

    def begin_thread(self, room, text):
        self.threads[room] = in_thread(self.person.say(room, text))

    def write(self, room, text):
        self.person.say(room, text, self.threads.get(room))

    def classify(self, method, path, body):
        if method != "PUT":
            return (path.split("/")[5], "fetch") if path.endswith("/m.thread") else None
        room, verb, subject = path.split("/")[5:8]
        if verb == "send":
            return room, "reaction" if subject == "m.reaction" else call_with(json.loads(body)["body"])
        reaction = self.person.call("GET", "rooms", room, "event", subject)["type"] == "m.reaction"
        return room, "remove reaction" if reaction else "remove placeholder"

    def shown(self, room):
        return self.person.sees(room, self.bot)

    def reactions(self, room):
        return len(self.person.events(room, self.bot, "m.reaction"))


def test_a_kill_around_any_call_leaves_the_whole_answer_and_nothing_else(make_service, synapse):
    check_contract(Homeserver(synapse), make_service)


def test_a_kill_in_mid_conversation_leaves_one_whole_answer_for_each_run(make_service, synapse):
    check_talk(Homeserver(synapse), make_service)
