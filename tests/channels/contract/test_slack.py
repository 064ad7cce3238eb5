from itertools import count

import pytest

from tests.channels.contract.suite import call_with, check_contract
from tests.channels.contract.talk import check_talk
from tests.fakes.slack import BOT, PERSON, FakeSlack, arguments_of, request_body, signed
from tests.harness.waiting import until

CALLS = {
    "reactions.add": "reaction",
    "reactions.remove": "remove reaction",
    "chat.delete": "remove placeholder",
    "conversations.replies": "fetch",
}
STRANGER = "USTRANGER"


class SlackPlatform(FakeSlack):
    policy, chunk_length = "look", 3000
    calls = ("reaction", "placeholder", "chunk 1", "chunk 2", "chunk 3", "remove reaction")
    silent_calls = ("remove placeholder",)
    talk_calls = ("fetch", "draft", "question", "retire buttons")
    numbers = count()

    def __init__(self, socket=False):
        super().__init__()
        self.socket, self.starts = socket, 0

    def config(self, url, delay=0.2):
        return super().config(url, socket=self.socket, placeholder=delay, allow_from=(PERSON, STRANGER))

    def connect(self, service):
        self.service, self.starts = service, self.starts + 1
        until(lambda: not self.socket or len(self.sockets) >= self.starts)

    def new_conversation(self):
        return f"C{next(self.numbers)}"

    def begin_thread(self, conversation, text):
        self.store(conversation, text)

    def write(self, conversation, text):
        earlier = self.messages[conversation]
        thread = {"thread_ts": earlier[0]["ts"]} if earlier else {}
        self.tell(self.store(conversation, f"<@{BOT}> {text}", **thread))

    def press(self, conversation, *clicks):
        for click in [self.click(conversation, label, STRANGER if other else PERSON) for label, other in clicks]:
            self.tell(click)

    def tell(self, event):
        if self.socket:
            envelope = self.push(event)
            until(lambda: envelope in self.acks)
        else:
            body = request_body(event)
            assert self.service.request("POST", "/hooks/shop", body, signed(body)).status == 200

    def classify(self, method, path, body):
        arguments = arguments_of(body)
        if arguments.get("blocks") == []:
            return arguments["channel"], "retire buttons"
        call = call_with(arguments["text"]) if "text" in arguments else CALLS.get(path.removeprefix("/api/"))
        return call and (arguments["channel"], call)


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_a_kill_around_any_call_leaves_the_whole_answer_once(make_service, keeps_metadata):
    with SlackPlatform() as slack:
        slack.keeps_metadata = keeps_metadata
        check_contract(slack, make_service)


@pytest.mark.parametrize("mode", ["events", "socket"])
def test_a_kill_in_mid_conversation_leaves_one_whole_answer_for_each_run(make_service, mode):
    with SlackPlatform(socket=mode == "socket") as slack:
        check_talk(slack, make_service)
