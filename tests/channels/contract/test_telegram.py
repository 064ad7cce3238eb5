import json
from itertools import count

from tests.channels.contract.suite import check_contract, chunk_in
from tests.fakes.telegram import FakeTelegram
from tests.harness.waiting import until


class Platform(FakeTelegram):
    policy, chunk_length = "mark", 3000
    silent_calls = ()
    chats = count(100)
    calls = ("reaction", "chunk 1", "chunk 2", "chunk 3", "remove reaction")

    def connect(self, service):
        until(lambda: self.made("getUpdates"))

    def new_conversation(self):
        return next(self.chats)

    def classify(self, method, path, body):
        arguments = json.loads(body)
        if path.endswith("/sendMessage"):
            return arguments["chat_id"], chunk_in(arguments["text"])
        if path.endswith("/setMessageReaction"):
            return arguments["chat_id"], "reaction" if arguments["reaction"] else "remove reaction"
        return None


def test_a_kill_around_any_call_leaves_the_whole_answer_and_no_reaction(make_service):
    with Platform() as platform:
        check_contract(platform, make_service)
