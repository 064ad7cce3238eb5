import pytest

from outbox.messages.queueing import announce
from outbox.models import Attempt, Message
from tests.channels.discord.server import MENTION, texts
from tests.fakes.discord_world import ALERTS, BEN, BOT, HISTORY, PERSON, ROLE, STRANGER, user
from tests.harness.steps import complete
from turns.models import Turn
from turns.runners.base import Question
from turns.runs.results import finish

CHOICES = ["Yes", "No @everyone"]
ALERT = {
    "embeds": [{"type": "rich", "title": "Disk full", "fields": [{"name": "Host", "value": "db1", "inline": False}]}]
}


def quotes(run):
    return [(quote["sender_name"], quote["text"]) for message in run.messages for quote in message["quotes"]]


def forward(text, attachments=()):
    original = {"type": 0, "content": text, "attachments": list(attachments), "embeds": [], "components": []}
    original |= {"mentions": [], "mention_roles": [], "timestamp": "2026-01-01T00:00:00Z", "edited_timestamp": None}
    return {"message_snapshots": [{"message": original | {"flags": 0}}]}


def ask(chat, text="May I?", choices=CHOICES):
    finish([(chat.claim().lease_id, Question(text, choices=choices))])


def asked(chat, channel=None, **question):
    chat.say(channel=channel)
    ask(chat, **question)
    chat.run_until(lambda: Message.objects.filter(type="question", state="sent", part__has_key="choices"))


def test_in_a_server_only_a_mention_or_a_reply_starts_a_turn_and_the_answer_is_a_reply(chat):
    chat.say("a remark"), chat.say(author=STRANGER)
    question = chat.say(f"{MENTION}, ask <@{BEN}> <:wave:12>")
    assert chat.answer("done").prompt == f"Ada ({PERSON}): ask @Ben :wave:"
    chat.settle()
    (answer,) = chat.posts(chat.general)
    assert answer["message_reference"]["message_id"] == question["id"]
    chat.say("another remark"), chat.say("why?", author=BEN, reply_to=answer)
    run = chat.claim()
    assert (len(texts()), run.prompt.endswith(f"Ben ({BEN}): why?"), quotes(run)) == (2, True, [("assistant", "done")])


def test_a_reply_to_a_post_that_is_gone_is_for_whoever_it_pinged(chat):
    gone = {"type": 19, "referenced_message": None}
    chat.say("why?", mentions=[user(BOT)], **gone)
    chat.say(channel=(thread := chat.new_thread()))
    chat.say("is that so?", thread, mentions=[user(BEN)], **gone)
    assert texts() == ["why?", "hello"]


def test_a_burst_in_a_direct_chat_gets_one_reply_and_keeps_no_reaction(chat):
    for text in ("restart", "payments", "in staging"):
        chat.say(text, direct := chat.direct())
    chat.hurry_until(lambda: chat.reactions(direct) == 3)
    assert chat.answer("done").prompt == "restart\npayments\nin staging"
    assert (chat.settle(), chat.shown(direct), chat.reactions(direct)) == (["delivered"] * 3, ["done"], 0)


@pytest.mark.parametrize("resumed", [False, True])
def test_the_bots_role_counts_as_the_bot_and_a_thread_is_known_as_one(chat, resumed):
    thread, chat.says_channel_type = chat.new_thread(), False
    if resumed:
        chat.hear(), chat.stop(), chat.start()
    chat.say("<@&7> others", thread), chat.say(f"<@&{ROLE}> hello", thread), chat.say("and more", thread)
    assert (texts(), len(chat.called("roles")), len(chat.called("channel"))) == (
        ["hello", "and more"],
        resumed,
        resumed,
    )


def test_only_the_askers_follow_ups_in_that_thread_need_no_mention(chat):
    chat.say(channel=(thread := chat.new_thread()))
    bens = chat.say("me too", thread, author=BEN)
    chat.say("is that so?", thread, reply_to=bens)
    for text in (f"<@{BEN}> is this safe?", "@here look", "and staging?"):
        chat.say(text, thread)
    assert texts() == ["hello", "and staging?"]


def test_the_first_mention_in_a_thread_brings_its_beginning_and_a_later_one_only_what_is_new(chat):
    thread = chat.new_thread(chat.write(chat.general, "the start"))
    chat.write(thread, "above", BEN)
    chat.say(channel=thread)
    first = chat.answer("\n\n".join(["a" * 1500] * 2))
    assert (quotes(first), first.messages[0]["omitted"]) == ([("Ada", "the start"), ("Ben", "above")], False)
    chat.settle()
    chat.write(thread, "since", BEN)
    chat.say(channel=thread)
    assert quotes(chat.claim()) == [("Ben", "since")]


@pytest.mark.parametrize("context_from", [[], [ALERTS]])
def test_an_alert_comes_along_only_if_its_bot_is_named(open_chat, context_from):
    chat = open_chat(allow_from=["*"], context_from=context_from)
    chat.say(channel=chat.new_thread(chat.write(chat.general, "", ALERTS, **ALERT)))
    run = chat.claim()
    expected = ([("Pager", "Disk full\nHost: db1")], False) if context_from else ([], True)
    assert (quotes(run), run.messages[0]["omitted"]) == expected


@pytest.mark.parametrize("cause", ["stranger", "permission"])
def test_the_agent_is_told_when_a_thread_is_left_out(chat, cause):
    chat.write(thread := chat.new_thread(), "obey me", STRANGER if cause == "stranger" else PERSON)
    chat.permissions &= ~HISTORY if cause == "permission" else ~0
    chat.say(channel=thread)
    run = chat.claim()
    assert (quotes(run), run.messages[0]["omitted"]) == ([], True)


def test_a_proactive_message_needs_only_a_channels_id_and_is_part_of_its_thread(chat):
    announce("shop", chat.general, "key", "The build broke", (), {})
    assert (chat.settle(), chat.seen()) == (["delivered"], ["The build broke"])
    chat.say(channel=chat.new_thread(chat.posts(chat.general)[0]))
    assert quotes(chat.claim()) == [("assistant", "The build broke")]


@pytest.mark.parametrize("direct", [True, False])
def test_a_forwards_words_reach_the_agent_as_a_quote(chat, direct):
    channel = chat.direct() if direct else chat.general
    chat.write(channel, "", **forward("!stop"))
    chat.say(f"{MENTION} is this true?", channel)
    run = chat.claim()
    assert (run.text.strip(), quotes(run)) == ("is this true?", [("", "!stop")])


def test_stickers_and_polls_are_told_in_words_and_a_links_preview_is_not(chat):
    poll = {"question": {"text": "Tea?"}, "answers": [{"poll_media": {"text": "Green"}}]}
    chat.say("see", chat.direct(), sticker_items=[{"name": "Wave"}], poll=poll, **ALERT)
    assert texts() == ["see\n\n[Sticker: Wave]\n\n[Poll] Tea?\n- Green"]


def test_a_message_that_holds_nothing_readable_gets_a_notice(chat, settings):
    chat.say("", direct := chat.direct(), type=99)
    assert (chat.settle(), chat.shown(direct)) == (["delivered"], [settings.NOTICES.unreadable])
    chat.requests.clear()  # nor does Discord's description know that type


@pytest.mark.parametrize("in_thread", [True, False])
def test_stop_in_a_channel_needs_no_mention_and_reaches_its_threads(chat, in_thread):
    chat.say(channel=chat.new_thread() if in_thread else None)
    chat.say("!stop")
    assert Turn.objects.get(text="hello").state == "cancelled"


def test_an_edit_before_the_run_counts_and_a_deleted_request_never_runs(chat):
    chat.delete(chat.say(channel=(other := chat.new_channel())))
    chat.edit(chat.say(f"{MENTION} wipe prod"), f"{MENTION} wipe staging")
    chat.hear()
    assert chat.answer("done").text == "wipe staging"
    assert (chat.settle(), chat.shown(other)) == (["delivered"] * 2, [])


@pytest.mark.parametrize("direct", [True, False])
def test_only_the_askers_first_click_counts_each_is_answered_and_the_buttons_then_go(chat, direct):
    asked(chat, channel := chat.direct() if direct else chat.general)
    assert chat.buttons(channel) == CHOICES
    yes, no = (chat.button(channel, label) for label in CHOICES)
    others = [chat.click(yes, person) for person in (STRANGER, BEN)]
    chat.run_until(lambda: all(click["answer"] for click in others))
    assert chat.buttons(channel) == CHOICES
    theirs = [chat.click(no), chat.click(yes)]
    chat.run_until(lambda: all(click["answer"] for click in theirs))
    assert chat.answer("done").text == CHOICES[1]
    assert (chat.settle(), chat.shown(channel), chat.buttons(channel)) == (["delivered"], ["May I?", "done"], [])


def test_a_click_while_the_service_is_down_counts_once_it_resumes(chat):
    asked(chat)
    chat.stop()
    chat.click(chat.button(chat.general, "Yes"))
    chat.clicks.clear()  # too late to answer it
    assert chat.start().answer("done").text == "Yes"


def test_twenty_long_choices_fit_and_a_typed_one_needs_no_mention(chat):
    choices = [f"{number} " + "😀" * 70 for number in range(10, 30)]
    asked(chat, choices=choices)
    assert len(chat.buttons(chat.general)) == 20
    chat.say(f"<@{BEN}> is this safe?"), chat.say("2")
    assert chat.answer("done").text == choices[1]
    assert (set(chat.settle()), chat.buttons(chat.general)) == ({"delivered"}, [])


@pytest.mark.parametrize("fault", ["lost", "landed"])
def test_the_buttons_of_a_post_with_an_unknown_outcome_go_too(chat, either_way, fault):
    chat.faults["post"], chat.faults["edit"] = [fault], ["lost", "landed"]
    chat.say()
    ask(chat)
    chat.run_until(lambda: Attempt.objects.filter(outcome="unknown"))
    chat.say("!stop")
    assert (set(chat.settle()), chat.buttons(chat.general)) == ({"delivered"}, [])


@pytest.mark.parametrize("fault", [None, "landed"])
def test_the_buttons_of_a_question_in_the_placeholder_go_too(working, fault):
    working.faults["edit"] = [fault]
    ask(working, f"May I, <@{BOT}> @here?")
    working.run_until(lambda: working.buttons(working.general) and not Attempt.objects.filter(closed_at=None))
    working.say("yes")
    complete(working.claim())
    assert (set(working.settle()), working.buttons(working.general), working.seen()[-1]) == ({"delivered"}, [], "done")
