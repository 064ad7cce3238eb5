import json
from itertools import count

from tests.channels.contract.suite import call_with, check_contract
from tests.channels.contract.talk import check_talk
from tests.fakes.telegram import PERSON, FakeTelegram
from tests.harness.waiting import until

CALLS = {"sendChatAction": "typing", "sendMessageDraft": "draft", "editMessageReplyMarkup": "retire buttons"}


class Platform(FakeTelegram):
    policy, chunk_length = "mark", 3000
    silent_calls = ()
    chats = count(100)
    calls = ("reaction", "chunk 1", "chunk 2", "chunk 3", "remove reaction")
    talk_calls = ("typing", "draft", "question", "retire buttons")

    def config(self, url, delay=1):
        return super().config(url, extra=f"placeholder_after_seconds = {delay}")

    def connect(self, service):
        until(lambda: self.made("getUpdates"))

    def new_conversation(self):
        return next(self.chats)

    def shown(self, chat):
        return [*super().shown(chat), *filter(None, [self.draft(chat)])]

    def press(self, chat, *clicks):
        for label, by_a_stranger in clicks:
            self.click(chat, label, PERSON + by_a_stranger)

    def check_lost_copy(self, chat):
        """No call finds a post whose id was lost. Its buttons go at the first click, which changes nothing else."""
        shown = self.shown(chat)
        assert self.buttons(chat) == ["Yes", "No"]
        self.click(chat, "No", copy=0)
        until(lambda: not self.buttons(chat))
        assert self.shown(chat) == shown

    def classify(self, method, path, body):
        arguments = json.loads(body)
        if call := CALLS.get(path.rpartition("/")[2]):
            return arguments["chat_id"], call
        if path.endswith("/sendMessage"):
            return arguments["chat_id"], call_with(arguments["text"])
        if path.endswith("/setMessageReaction"):
            return arguments["chat_id"], "reaction" if arguments["reaction"] else "remove reaction"
        return None


def test_a_kill_around_any_call_leaves_the_whole_answer_and_no_reaction(make_service):
    with Platform() as platform:
        check_contract(platform, make_service)


def test_a_kill_in_mid_conversation_leaves_one_whole_answer_for_each_run(make_service):
    with Platform() as platform:
        check_talk(platform, make_service)
