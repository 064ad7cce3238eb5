from itertools import count

import pytest

from tests.channels.contract.suite import check_contract, chunk_in
from tests.fakes.slack import BOT, FakeSlack, arguments_of, request_body, signed

INDICATORS = {"reactions.add": "reaction", "reactions.remove": "remove reaction", "chat.delete": "remove placeholder"}


class SlackPlatform(FakeSlack):
    policy, chunk_length = "look", 3000
    calls = ("reaction", "placeholder", "chunk 1", "chunk 2", "chunk 3", "remove reaction")
    silent_calls = ("remove placeholder",)
    numbers = count()

    def config(self, url):
        return super().config(url, placeholder=0.2)

    def connect(self, service):
        self.service = service

    def new_conversation(self):
        return f"C{next(self.numbers)}"

    def write(self, conversation, text):
        body = request_body(self.store(conversation, f"<@{BOT}> {text}"))
        assert self.service.request("POST", "/hooks/shop", body, signed(body)).status == 200

    def classify(self, method, path, body):
        arguments = arguments_of(body)
        call = chunk_in(arguments["text"]) if "text" in arguments else INDICATORS.get(path.removeprefix("/api/"))
        return call and (arguments["channel"], call)


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_a_kill_around_any_call_leaves_the_whole_answer_once(make_service, keeps_metadata):
    with SlackPlatform() as slack:
        slack.keeps_metadata = keeps_metadata
        check_contract(slack, make_service)
