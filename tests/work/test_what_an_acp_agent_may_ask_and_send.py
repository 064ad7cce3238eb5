import asyncio
import os
import time

import pytest

from raven_reliability.client import File
from raven_reliability.work.acp.agent import ELICITATION, PERMISSION
from raven_reliability.work.acp.content import file_in, words_in
from raven_reliability.work.acp.records import FORGET_AFTER_SECONDS, Record, locked_records
from raven_reliability.work.acp.requests import WAY_BACK_SECONDS, read_request
from raven_reliability.work.acp.speech import Speech
from raven_reliability.work.process import MAX_OUTPUT_BYTES
from turns.runners.approvals import LONGEST_SHOWN

ONCE = [{"optionId": "y", "name": "Yes", "kind": "allow_once"}, {"optionId": "n", "name": "No", "kind": "reject_once"}]


def request_for(method=PERMISSION, seconds=60, **params):
    async def read():
        return read_request(method, {"options": ONCE} | params, {})

    request = asyncio.run(read())
    request.closes_at = time.monotonic() + seconds
    return request


def chosen(request):
    return request.response.result()["outcome"].get("optionId")


def test_an_edit_is_shown_as_its_difference():
    diff = {"type": "diff", "path": "/a", "oldText": "one\ntwo", "newText": "one\n2"}
    assert "-two\n+2" in request_for(toolCall={"title": "Edit", "content": [diff]}).text


@pytest.mark.parametrize(
    "more",
    [{"title": "echo rm -r a"}, {"content": [{"type": "diff", "path": "/a", "newText": "one"}]}],
    ids=["a title that contains it", "an edit"],
)
def test_nothing_stands_in_for_the_command_itself(more):
    assert "\ncommand: rm -r a\n" in request_for(toolCall={"rawInput": {"command": "rm -r a"}} | more).text


def test_an_edit_that_changes_no_line_still_names_its_file():
    emptying = {"type": "diff", "path": "/data/orders", "newText": ""}
    assert "/data/orders" in request_for(toolCall={"title": "Write", "content": [emptying]}).text


def test_words_between_many_tools_take_bounded_memory():
    speech = Speech([])
    for number in range(4):
        speech.hear({"sessionUpdate": "tool_call", "toolCallId": str(number)})
        block = {"type": "text", "text": "x" * MAX_OUTPUT_BYTES}
        speech.hear({"sessionUpdate": "agent_message_chunk", "content": block})
    assert MAX_OUTPUT_BYTES < len(speech.text) < 3 * MAX_OUTPUT_BYTES


@pytest.mark.parametrize("tool", [{}, {"title": "Shell", "rawInput": {"command": "x" * LONGEST_SHOWN}}])
def test_what_cannot_be_shown_whole_cannot_be_approved(tool):
    assert request_for(toolCall=tool).seconds_left == 0


def test_a_yes_that_comes_after_the_agent_may_have_given_up_is_a_denial():
    request = request_for(toolCall={"title": "rm"}, seconds=-WAY_BACK_SECONDS)
    assert (request.answer("Allow once"), chosen(request)) == (False, "n")


def test_words_that_are_no_choice_grant_nothing():
    request = request_for(toolCall={"title": "rm"})
    request.answer("Allow always")
    assert chosen(request) == "n"


def test_ravens_question_in_the_form_of_a_permission_offers_its_own_choices():
    options = [{"optionId": name[0], "name": name, "kind": "allow_once"} for name in ("tea", "coffee " * 20)]
    request = request_for(toolCall={"title": "Which?"}, options=options, _meta={"raven.kind": "question"})
    assert (request.text[:25], list(request.choices)) == ("Which?\n\nA: tea\n\nB: coffee", ["A", "B"])
    assert (request.answer("B"), chosen(request)) == (True, "c")


def test_a_form_with_two_fields_is_not_asked():
    schema = {"properties": {"a": {"type": "string"}, "b": {"type": "string"}}}
    request = request_for(ELICITATION, message="Who?", requestedSchema=schema)
    assert (request.seconds_left, request.refusal, request.apology[-4:]) == (0, {"action": "decline"}, "Who?")


def test_only_a_plain_file_in_the_agents_own_folder_is_sent(tmp_path):
    (own := tmp_path / "own").mkdir()
    (tmp_path / "secret").write_text("secret")
    (own / "a b").write_text("mine")
    (own / "soft").symlink_to(tmp_path / "secret")
    (tmp_path / "other").write_text("secret")
    (own / "hard").hardlink_to(tmp_path / "other")
    (own / "up").symlink_to(tmp_path)

    def offer(path):
        return file_in({"type": "resource_link", "uri": f"file://{own}/{path}"}, [own])

    with offer("a%20b").source as stream:
        assert stream.read() == b"mine"
    for path in ("soft", "hard", "up/secret", "../secret", "%2e%2e/secret", "../own2/x", "", "none", "%00"):
        assert not isinstance(offer(path), File), path
    assert words_in({"type": "resource_link", "uri": "https://example.org/a"}).strip() == "https://example.org/a"
    assert file_in({"type": "resource", "resource": {"uri": "file:///x/n.md", "text": "hi"}}, []) == File(b"hi", "n.md")


def test_a_long_silent_conversation_is_forgotten_unless_a_reminder_may_come(tmp_path):
    with locked_records(root := tmp_path / "acp" / "assistant") as records:
        for record in (Record(key="old"), Record(key="reminds", reminds=True), Record(key="new")):
            records.write(record)
            records.folder(record.key).mkdir()
        for key in ("old", "reminds"):
            os.utime(root / f"{key}.json", (0, time.time() - FORGET_AFTER_SECONDS - 1))

        assert [record.key for record in records.tidy()] == ["reminds"]
    assert sorted(os.listdir(root)) == ["new", "new.json", "reminds", "reminds.json"]
