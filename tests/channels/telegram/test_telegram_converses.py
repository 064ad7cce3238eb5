"""Albums, forwards, edits, drafts, buttons and the menu, with a real worker loop and an agent played by hand."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from outbox.base.http import open_session
from outbox.db.transitions import SKIPPED
from outbox.models import Attempt, Channel, DeliveryRecord
from tests.fakes.telegram import PERSON, Refused
from tests.harness.steps import claim, complete, perform_one
from turns.models import DeferredMessage, Turn
from turns.runners.base import Question
from turns.runners.verbs import Draft
from turns.runs.results import finish

GROUP = -100
PULL = 'kind = "pull"'
PROMPT = "placeholder_after_seconds = 0\nmerge_within_seconds = 0"
ADA = {"forward_origin": {"sender_user_name": "Ada"}}


def all_are_delivered():
    return set(DeliveryRecord.objects.values_list("state", flat=True)) == {"delivered"}


def photo(telegram, chat, number, **fields):
    telegram.files[f"p{number}"] = b"a photo"
    telegram.write(chat, photo=[{"file_id": f"p{number}"}], media_group_id="9", **fields)


def is_stored(telegram):
    """A condition: all that was written so far has been through the listener, which has polled again."""
    served, polls = telegram.served + len(telegram.updates), []

    def holds():
        if telegram.served >= served:
            polls.append(len(telegram.made("getUpdates")))
        return polls and (polls[-1] > polls[0] + 1 or not telegram.updates)

    return holds


def files_in(run):
    return [file["url"].partition(":")[2] for file in run.attachments]


@pytest.mark.parametrize(
    ("chat", "captioned", "apart"), [(PERSON, 0, False), (GROUP, 1, False), (GROUP, 0, True), (GROUP, 2, True)]
)
def test_an_album_is_one_run_whichever_item_mentions_us(start, telegram, chat, captioned, apart):
    run_until = start(PULL)
    for number in range(3):
        caption = {"caption": "@raven_bot compare"} if number == captioned else {}
        photo(telegram, chat, number, reply_to_message={"from": {"id": 8}, "text": "which?"}, **caption)
        if apart:
            run_until(is_stored(telegram))
    run_until(lambda: Turn.objects.count() == 3)
    (run,) = run_until(claim)
    assert (run.text, files_in(run), run.prompt.count("which?")) == ("compare", ["p0", "p1", "p2"], 1)
    complete(run)
    run_until(all_are_delivered)
    assert (telegram.shown(chat), telegram.reactions(chat)) == (["done"], 0)


def test_an_album_survives_a_restart_before_its_mention_arrives(start, telegram, monkeypatch):
    monkeypatch.setattr("raven_reliability.channels.telegram.bundles.WAIT_SECONDS", 600)
    photo(telegram, GROUP, 0)
    start(PULL)(is_stored(telegram))
    run_until = start(PULL)
    photo(telegram, GROUP, 1, caption="@raven_bot compare")
    assert files_in(*run_until(claim)) == ["p0", "p1"]


def test_an_album_for_nobody_is_let_go_and_holds_up_no_one(start, telegram):
    photo(telegram, GROUP, 0)
    for _ in range(150):
        telegram.write(GROUP, "chatter", **{"from": {"id": 8}})
    photo(telegram, GROUP, 1)
    telegram.write(text="hello")
    start(PULL)(lambda: not telegram.updates)
    assert Turn.objects.get().text == "hello"


@pytest.mark.parametrize("order", [1, -1], ids=["comment first", "forward first"])
def test_a_forward_joins_its_comment_in_a_group_and_a_later_one_does_not(start, telegram, order):
    run_until, date = start(PULL), int(time.time())
    telegram.files["f"] = b"a photo"
    for fields in [{"text": "@raven_bot true?"}, {"caption": "Rain", "photo": [{"file_id": "f"}], **ADA}][::order]:
        telegram.write(GROUP, date=date, **fields)
        run_until(is_stored(telegram))
    telegram.write(GROUP, "A joke", date=date + 60, **ADA)
    run_until(is_stored(telegram))
    (run,) = run_until(claim)
    forward = "[Forwarded, from Ada]\n> Rain\n> [Attachment: photo.jpg image/jpeg telegram-file:f]"
    assert (run.text, forward in run.prompt, Turn.objects.count()) == ("true?", True, 2)


def test_a_message_that_is_edited_before_its_run_runs_as_edited(start, telegram):
    run_until = start(PULL)
    telegram.write(text="restart prod")
    run_until(Turn.objects.exists)
    telegram.edit(PERSON, "restart staging")
    run_until(lambda: not telegram.updates)
    assert [run.text for run in run_until(claim)] == ["restart staging"]


def running(start, telegram, chat=PERSON, **options):
    run_until = start(PULL, extra=PROMPT, **options)
    telegram.write(chat, "@raven_bot go")
    return run_until, run_until(claim)[0]


def test_a_draft_grows_in_a_private_chat_and_the_answer_takes_its_place(start, telegram):
    run_until, run = running(start, telegram)
    for text, shown in [("**Once**", "Once"), ("**Once** upon @alice", "Once upon @\u2060alice")]:
        perform_one(run.lease_id, Draft(text=text))
        run_until(lambda shown=shown: telegram.draft() == f"{shown}\n\n(still writing…)")
    complete(run)
    run_until(all_are_delivered)
    assert (telegram.shown(), telegram.draft(), telegram.floods) == (["done"], None, 0)
    assert len({draft["draft_id"] for draft in telegram.made("sendMessageDraft")}) == 1
    assert not Attempt.objects.filter(message__type="reply", code="paced").exists()


@pytest.mark.parametrize(
    ("chat", "refusal"),
    [(GROUP, None), (PERSON, (404, "Not Found")), (PERSON, (400, "Bad Request")), (PERSON, (429, "Slow"))],
)
def test_where_drafts_cannot_show_there_is_typing_and_the_answer_is_not_held(start, telegram, chat, refusal):
    telegram.faults["sendMessageDraft"] = [Refused(*refusal, retry_after=3000)] * 9 if refusal else []
    run_until = start(PULL, extra="placeholder_after_seconds = 1")
    telegram.write(chat, "@raven_bot go")
    (run,) = run_until(claim)
    perform_one(run.lease_id, Draft(text="Once"))
    run_until(lambda: telegram.made("sendChatAction") and (telegram.made("sendMessageDraft") or not refusal))
    assert not Channel.objects.get().held_at
    complete(run)
    run_until(all_are_delivered)
    assert (telegram.shown(chat), len(telegram.made("sendMessageDraft"))) == (["done"], bool(refusal))


def test_a_flood_of_drafts_in_many_chats_leaves_room_for_an_answer(configure, telegram):
    channel = configure(f"[agents.assistant]\n{PULL}\n{telegram.config()}").channels["shop"]

    def outgoing(type, chat, key):
        fields = {"part": {"text": "words", "draft": True}, "context": {}, "preface": "", "choices": (), "file": None}
        return SimpleNamespace(type=type, conversation=str(chat), key=key, **fields)

    async def flood():
        async with open_session() as http:
            for number in range(1000):
                await channel.send(outgoing("progress", number % 100 + 1, f"draft {number % 100}"), http)
            return await channel.send(outgoing("reply", 1, "answer"), http)

    assert (asyncio.run(flood()).outcome, telegram.floods) == ("sent", 0)
    assert telegram.made("sendMessageDraft")


def asking(start, telegram, chat=PERSON, **options):
    run_until, run = running(start, telegram, chat, **options)
    finish([(run.lease_id, Question("Where?", choices=["Staging", "Prod"]))])
    run_until(lambda: telegram.buttons(chat) == ["Staging", "Prod"])
    return run_until


def test_only_the_askers_first_click_answers_and_then_the_buttons_go(start, telegram):
    run_until = asking(start, telegram, GROUP, allow_from="[7, 8]")
    for stranger in (8, 9):
        telegram.click(GROUP, "Prod", user=stranger)
    telegram.write(GROUP, "@bob is this safe?")
    run_until(lambda: not telegram.spinning and not telegram.updates)
    assert (claim(), telegram.buttons(GROUP)) == ([], ["Staging", "Prod"])
    telegram.click(GROUP, "Staging")
    telegram.click(GROUP, "Prod")
    (run,) = run_until(claim)
    assert (run.mode, run.text) == ("answer", "Staging")
    finish([(run.lease_id, Question("Sure?", choices=["Yes", "No"]))])
    run_until(lambda: telegram.buttons(GROUP) == ["Yes", "No"])
    telegram.click(GROUP, "Prod")
    run_until(lambda: not telegram.spinning)
    assert (claim(), telegram.shown(GROUP), telegram.buttons(GROUP)) == ([], ["Where?", "Sure?"], ["Yes", "No"])


def test_a_click_that_names_another_question_leaves_an_open_ones_buttons(start, telegram):
    run_until = asking(start, telegram, GROUP, allow_from="[7]")
    telegram.click(GROUP, "Prod", user=9, data="choice:another:0")
    run_until(lambda: not telegram.spinning and not telegram.updates)
    assert (claim(), telegram.buttons(GROUP)) == ([], ["Staging", "Prod"])


@pytest.mark.parametrize("words", ["2", "/stop"])
def test_the_buttons_go_however_the_question_closes(start, telegram, words):
    run_until = asking(start, telegram)
    telegram.faults["editMessageReplyMarkup"] = [Refused(502, "Bad Gateway")]
    telegram.write(text=words)
    run_until(lambda: not telegram.buttons())
    assert telegram.shown()[0] == "Where?"


def test_a_question_that_was_deleted_leaves_nothing_to_clean(start, telegram):
    run_until = asking(start, telegram)
    telegram.delete(PERSON, "Where?")
    telegram.write(text="prod")
    complete(*run_until(claim))
    run_until(all_are_delivered)


def test_a_copy_whose_id_was_lost_answers_and_loses_its_buttons_when_clicked(start, telegram):
    telegram.faults["sendMessage"] = ["drop"]
    run_until = asking(start, telegram)
    telegram.faults["answerCallbackQuery"] = [Refused(400, "Bad Request: query is too old")]
    telegram.click(PERSON, "Prod")
    run_until(lambda: not telegram.buttons())
    assert ([run.text for run in run_until(claim)], Channel.objects.get().deaf_code) == (["Prod"], "")


def test_the_menu_follows_the_channels_commands_and_keeps_the_owners(start, telegram):
    owners = [{"command": "weather", "description": "Forecast"}, {"command": "help", "description": "Ask the agent"}]
    telegram.menu = list(owners)
    start()(lambda: len(telegram.menu) == 7)
    start(extra='commands = ["stop"]')(lambda: len(telegram.menu) == 3)
    assert telegram.menu == [*owners, {"command": "stop", "description": "Stop what I am doing for you"}]


@pytest.mark.parametrize("method", ["getMyCommands", "setMyCommands"])
def test_a_menu_that_fails_stops_nothing_and_is_tried_again(start, telegram, method, monkeypatch):
    monkeypatch.setattr("raven_reliability.channels.telegram.menu.AGAIN_SECONDS", 0.1)
    telegram.faults[method] = [Refused(404, "Not Found")] * 2000
    telegram.write(text="hello")
    run_until = start()
    run_until(lambda: telegram.shown() and telegram.made(method))
    assert (telegram.menu, len(telegram.made("getMe"))) == ([], 1)
    telegram.faults.clear()
    run_until(lambda: telegram.menu)


def test_an_item_that_was_set_aside_as_overheard_still_joins_its_album(start, telegram, monkeypatch):
    monkeypatch.setattr("raven_reliability.channels.telegram.bundles.WAIT_SECONDS", 600)
    run_until = start(PULL)
    with monkeypatch.context() as locked:
        locked.setattr("raven_reliability.worker.admitting.accept", lambda some, *_: [SKIPPED] * len(some))
        photo(telegram, GROUP, 0)
        run_until(DeferredMessage.objects.exists)
        photo(telegram, GROUP, 1, caption="@raven_bot compare")
        run_until(DeferredMessage.objects.filter(message__text="compare").exists)
    assert files_in(*run_until(claim)) == ["p0", "p1"]
