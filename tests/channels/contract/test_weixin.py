import json
from itertools import count

import pytest

from tests.channels.contract.suite import REPEAT, call_with, check_contract
from tests.channels.contract.talk import check_talk
from tests.channels.contract.test_files import check_files
from tests.fakes.weixin import FakeWeixin
from tests.harness.waiting import until


class Platform:
    policy, chunk_length = "mark", 3000
    calls, silent_calls = ("placeholder", "chunk 1", "chunk 2", "chunk 3", "stop typing"), ("stop typing",)
    talk_calls = ("question",)

    def __init__(self, weixin):
        self.weixin, self.url, self.people = weixin, weixin.url, count()
        self.write = weixin.write

    def config(self, url, delay=1):
        self.weixin.public_url = url
        return self.weixin.config(url, extra=f"placeholder_after_seconds = {delay}")

    def connect(self, service):
        until(lambda: self.weixin.calls["getupdates"])

    def new_conversation(self):
        return f"case{next(self.people)}"

    def shown(self, person):
        return self.weixin.shown[person]

    def reactions(self, person):
        return int(person in self.weixin.typing)

    def classify(self, method, path, body):
        arguments = json.loads(body)
        if path.endswith("/sendtyping"):
            return arguments["ilink_user_id"], "placeholder" if arguments["status"] == 1 else "stop typing"
        if path.endswith("/sendmessage"):
            return arguments["msg"]["to_user_id"], call_with(arguments["msg"]["item_list"][0]["text_item"]["text"])
        return None


class Files(Platform):
    calls = ("download", "getuploadurl", "upload", "sendmessage")

    def __init__(self, weixin):
        super().__init__(weixin)
        weixin.gives_urls = True

    def share(self, person, name, data):
        """The gate sees no query, so each file has an address of its own."""
        item = self.weixin.item("file", data, file_name=name)
        media = item["file_item"]["media"]
        media["full_url"] = media["full_url"].replace("/c2c/", f"/c2c/{person}/")
        self.write(person, items=[item])

    def classify(self, method, path, body):
        *_, person, call = path.split("/")
        if call in ("getuploadurl", "sendmessage"):
            person = (arguments := json.loads(body)).get("msg", arguments)["to_user_id"]
        return (f"{person}.png", call) if call in self.calls else None

    def shown_files(self, person):
        """A picture has no name. One that is sent again is a file, with the mark in its name."""
        named = [(name or f"{person}.png", data) for _, name, data in self.weixin.files[person]]
        return [(name.removeprefix(f"{REPEAT} "), data, name) for name, data in named]


@pytest.fixture
def weixin():
    with FakeWeixin() as weixin:
        weixin.quota = 10
        yield weixin


def test_a_kill_around_any_call_leaves_the_whole_answer_and_no_typing(make_service, weixin):
    check_contract(Platform(weixin), make_service)


def test_a_kill_in_mid_conversation_leaves_one_whole_answer_for_each_run(make_service, weixin):
    check_talk(Platform(weixin), make_service)


def test_each_file_comes_back_with_any_repeat_marked(make_service, weixin):
    check_files(Files(weixin), make_service)
