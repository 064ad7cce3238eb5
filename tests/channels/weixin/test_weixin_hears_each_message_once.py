"""What reaches the agent, with a real worker loop in this process."""

import time
from contextlib import closing

import pytest

from outbox.models import Channel, Conversation, DeliveryRecord
from raven_reliability.channels.weixin import polling
from tests.fakes import agents
from tests.fakes.weixin import PERSON, words
from tests.harness import steps
from tests.harness.waiting import until
from turns.models import Turn
from turns.runners.base import Question
from turns.runs.results import finish


def texts():
    return list(Turn.objects.order_by("number").values_list("text", flat=True))


def test_a_burst_is_one_run_with_voice_as_its_transcript_and_no_token(start, weixin):
    weixin.write(PERSON, "restart it")
    weixin.write(PERSON, items=[weixin.item("voice", b"silk", text="在测试环境")])
    (run,) = start("pull")(steps.claim)
    assert (run.text, run.attachments, run.sender) == ("restart it\n在测试环境", [], PERSON)
    assert (run.context, run.messages[0]["direct"]) == ({}, True)


def test_strangers_bots_repeats_and_broken_events_make_no_turn_and_block_nothing(start, weixin):
    weixin.write("eve@im.wechat", "stranger")
    weixin.write(PERSON, "our own", message_type=2)
    for event in (None, [], {"from_user_id": 5}, {"from_user_id": PERSON, "item_list": [words("no id")]}):
        weixin.push(event)
    weixin.write(PERSON, "hello", message_id=2**64 - 1)
    weixin.write(PERSON, "hello", message_id=2**64 - 1)
    weixin.write(PERSON, "a neighbouring id", message_id=2**64 - 2)
    run_until = start("pull", allow_from=f'["{PERSON}"]')
    run_until(Channel.objects.filter(cursor__position="9").exists)
    assert (texts(), Channel.objects.get().skipped_events) == (["hello", "a neighbouring id"], 4)
    run_until(Channel.objects.filter(ignored_messages=1).exists)


def test_messages_that_come_again_after_a_restart_are_answered_once(start, weixin):
    weixin.write(PERSON, "one")
    start()(DeliveryRecord.objects.filter(state="delivered").exists)
    Channel.objects.update(cursor=None)
    run_until = start()
    weixin.write(PERSON, "two")
    run_until(lambda: "two" in weixin.shown[PERSON])
    assert weixin.shown[PERSON] == texts() == ["one", "two"]


def test_content_that_cannot_be_read_gets_a_notice(start, weixin):
    unreadable = {"new": [{"type": 99}], "none": [], "odd": 7, "keyless": [{"type": 4, "file_item": {"media": {}}}]}
    for person, items in unreadable.items():
        weixin.write(person, items=items)
    weixin.write("half", items=[words("look"), {"type": 99}])
    start()(lambda: all(weixin.shown[person] for person in unreadable) and len(weixin.shown["half"]) == 2)
    for person in unreadable:
        assert weixin.shown[person] == ["I cannot read this kind of message. Please send it as text."]
    assert weixin.shown["half"][0] == "I could read only part of your message."


def test_a_quote_reaches_the_agent_whether_it_comes_whole_or_as_an_id(start, weixin):
    theirs = weixin.write(PERSON, "what is 6 x 7?")
    run_until = start("pull")
    steps.complete(*run_until(steps.claim), "42")
    run_until(DeliveryRecord.objects.filter(state="delivered").exists)  # and so its receipt is stored
    ours = weixin.sent[PERSON][0]["message_id"]
    run_until = start("pull")  # which remembers nothing
    whole = {"title": "/st…", "message_item": words("/stop")}
    for reference in (whole, {"svr_id": str(theirs)}, {"svr_id": str(ours)}, {"title": "a link"}, {"svr_id": "404"}):
        weixin.write(PERSON, items=[words("why?", ref_msg=reference)])
    run_until(lambda: len(texts()) == 6)
    (run,) = run_until(steps.claim)
    quoted = [[quote["text"] for quote in message["quotes"]] for message in run.messages]
    assert quoted == [["/stop"], ["what is 6 x 7?"], ["42"], ["a link"], []]
    assert [message["omitted"] for message in run.messages] == [False] * 4 + [True]


def test_choices_are_numbered_and_only_a_number_written_after_them_answers(start, weixin):
    weixin.write(PERSON, "deploy")
    run_until = start("pull")
    (run,) = run_until(steps.claim)
    finish([(run.lease_id, Question("Where?", choices=["my_staging", "生产"]))])
    assert run_until(lambda: weixin.shown[PERSON]) == ["Where?\n\n1. my_staging\n2. 生产"]
    weixin.write(PERSON, "1", create_time_ms=1_700_000_000_000)
    weixin.write(PERSON, "2")
    (run,) = run_until(steps.claim)
    assert (run.mode, run.text) == ("answer", "生产")


def test_words_that_release_a_held_question_do_not_answer_it(start, weixin):
    weixin.write(PERSON, "clean up")
    weixin.faults["sendmessage"] = [{"ret": -2}]
    run_until = start("pull")
    (run,) = run_until(steps.claim)
    finish([(run.lease_id, Question("Delete it all?"))])
    run_until(Conversation.objects.filter(held_code="ret_-2").exists)
    weixin.write(PERSON, "yes")
    assert run_until(lambda: weixin.shown[PERSON]) == ["Delete it all?"]
    weixin.write(PERSON, "no")
    (run,) = run_until(steps.claim)
    assert (run.mode, run.text) == ("answer", "no")


def test_words_that_waited_behind_a_dead_poll_do_not_answer_a_later_question(start, weixin, monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0)
    monkeypatch.setattr(polling, "LONGEST_POLL_SECONDS", 0)
    monkeypatch.setattr(polling, "GRACE_SECONDS", 0.3)
    monkeypatch.setattr(polling, "MOST_SILENT_POLLS", 1000)
    weixin.write(PERSON, "clean up")
    run_until = start("pull")
    (run,) = run_until(steps.claim)
    written_at, polls = int(time.time() * 1000), len(weixin.calls["getupdates"])
    finish([(run.lease_id, Question("Delete it all?"))])
    run_until(lambda: weixin.shown[PERSON] and len(weixin.calls["getupdates"]) > polls + 1)
    weixin.write(PERSON, "yes", create_time_ms=written_at)
    run_until(lambda: len(texts()) == 2)
    assert Turn.objects.get(text="clean up").phase == "asking"


def test_a_refusal_inside_a_200_makes_the_channel_deaf_until_a_poll_succeeds(start, weixin):
    weixin.faults["getupdates"] = [{"ret": -3}, {"errcode": -4}, {"msgs": "odd"}]
    run_until = start("pull")
    for code in ("ret_-3", "ret_-4", "unreadable_answer"):
        run_until(Channel.objects.filter(deaf_code=code).exists)
    weixin.write(PERSON, "hello")
    run_until(lambda: texts() and Channel.objects.filter(deaf_code="").exists())


def test_polls_that_are_never_answered_make_the_channel_deaf(start, weixin, monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECONDS", 0)
    monkeypatch.setattr(polling, "GRACE_SECONDS", 0.2)
    start()(Channel.objects.filter(deaf_code="timeout").exists)


@pytest.mark.parametrize(("token", "cursor"), [("one@im.bot:new", "1"), ("two@im.bot:new", "")])
def test_a_new_login_keeps_the_cursor_only_of_the_same_bot(start, weixin, token, cursor):
    weixin.token = "one@im.bot:old"
    weixin.write(PERSON, "hello")
    start("pull")(lambda: len(weixin.calls["getupdates"]) == 2)
    weixin.token = token
    start("pull")(lambda: len(weixin.calls["getupdates"]) > 2)
    assert weixin.calls["getupdates"][2]["get_updates_buf"] == cursor


def test_a_batch_that_was_fetched_but_not_committed_comes_again_after_a_kill(make_service, weixin):
    service = make_service(agents.table() + weixin.config()).start()
    until(lambda: weixin.calls["getupdates"])
    with closing(service.connect()) as database:
        database.execute("BEGIN; LOCK turns_turn" if service.database_url else "BEGIN IMMEDIATE")
        weixin.write(PERSON, "one")
        until(lambda: weixin.served)
        service.kill()
    assert {call["get_updates_buf"] for call in weixin.calls["getupdates"]} == {""}
    assert service.rows("SELECT id FROM turns_turn") == []
    for text in ("two", "three"):
        weixin.write(PERSON, text)
    service.start()
    until(lambda: "three" in "".join(weixin.shown[PERSON]))
    assert "\n".join(weixin.shown[PERSON]).split() == agents.effects(service) == ["one", "two", "three"]
    assert "to-ada" not in service.log
    assert weixin.token not in service.log
