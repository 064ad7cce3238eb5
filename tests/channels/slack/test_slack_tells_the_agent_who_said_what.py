import pytest

from outbox.messages.queueing import announce
from tests.channels.slack.team import MENTION
from tests.harness.steps import complete
from turns.models import Turn

ALERT = {
    "subtype": "bot_message",
    "user": None,
    "bot_id": "BALERTS",
    "username": "Pager",
    "blocks": [{"type": "header", "text": {"type": "plain_text", "text": "Disk full"}}],
    "attachments": [{"title": "db1", "title_link": "https://x.example"}, {"fallback": "since 10:02"}],
}


def quotes(run):
    return [(quote["sender_name"], quote["text"]) for message in run.messages for quote in message["quotes"]]


def texts():
    return list(Turn.objects.order_by("accepted_at").values_list("text", flat=True))


def test_two_people_do_not_look_like_one_and_each_name_is_fetched_once(either_mode):
    chat, prompts = either_mode, []
    chat.names["UBEN"] = "Ben"
    root = chat.write(text=f"{MENTION} I am vegan")["ts"]
    prompts.append(chat.answer("noted").prompt)
    for text in (f"{MENTION} what do I eat?", "and drink?"):
        chat.write(text=text, user="UBEN", thread_ts=root)
        prompts.append(chat.answer("anything").prompt)
        chat.settle()
    assert prompts == ["Ada (UPERSON): I am vegan", "Ben (UBEN): what do I eat?", "Ben (UBEN): and drink?"]
    assert len(chat.called("users.info")) == 2


def test_the_acknowledgement_waits_for_no_name_and_a_missing_scope_costs_only_the_name(chat):
    chat.scopes.remove("users:read")
    root = chat.store("C1", "above")["ts"]
    chat.write(thread_ts=root)
    assert not chat.called("users.info")
    run = chat.answer("done")
    assert (run.messages[0]["sender_name"], quotes(run)) == ("UPERSON", [("UPERSON", "above")])
    assert chat.settle() == ["delivered"]


def test_only_so_many_names_are_kept(chat, monkeypatch):
    monkeypatch.setattr("raven_reliability.channels.slack.names.MOST_NAMES", 1)
    for user in ("UPERSON", "UBEN", "UPERSON"):
        chat.write(user=user)
        chat.answer("")
    assert len(chat.called("users.info")) == 3


def test_a_burst_in_a_direct_chat_gets_one_reply_and_keeps_no_reaction(open_chat):
    chat = open_chat()
    for text in ("restart", "payments", "in staging"):
        chat.write("D1", text)
    chat.run_until(lambda: chat.reactions("D1") == 3 and not Turn.objects.filter(gather_at__isnull=False))
    assert chat.answer("done").prompt == "restart\npayments\nin staging"
    assert (chat.settle(), chat.shown("D1"), chat.reactions("D1")) == (["delivered"] * 3, ["done"], 0)


def test_a_thread_in_a_direct_chat_is_answered_apart_and_says_what_it_is_under(chat):
    chat.write("D1", "tea?")
    chat.answer("green")
    chat.settle()
    green = chat.messages["D1"][-1]["ts"]
    chat.write("D1", "cake?"), chat.write("D1", "why?", thread_ts=green)
    chat.run_until(lambda: not Turn.objects.filter(gather_at__isnull=False))
    runs = [chat.answer("no"), chat.answer("because")]
    assert [(run.text, quotes(run)) for run in runs] == [("cake?", []), ("why?", [("assistant", "green")])]
    chat.settle()
    assert [post.get("thread_ts") for post in chat.messages["D1"][-2:]] == [None, green]


def test_the_first_mention_brings_the_latest_messages_and_a_later_one_only_what_is_new(chat):
    root = chat.store("C1", "0")["ts"]
    for number in range(1, 25):
        chat.store("C1", str(number), thread_ts=root)
    chat.write(thread_ts=root)
    chat.store("C1", "since", user="UBEN", thread_ts=root)
    first = chat.answer("an answer")
    assert (quotes(first), first.messages[0]["omitted"]) == ([("Ada", str(n)) for n in range(5, 25)], True)
    chat.settle()
    chat.write(thread_ts=root)
    later = chat.claim()
    assert (quotes(later), later.messages[0]["omitted"]) == ([("UBEN", "since")], False)


@pytest.mark.parametrize("allow_from", [["UPERSON"], ["*"]])
@pytest.mark.parametrize("context_from", [[], ["BALERTS"]])
def test_an_alert_comes_along_only_if_its_bot_is_named(open_chat, allow_from, context_from):
    chat = open_chat(allow_from=allow_from, context_from=context_from)
    chat.write(thread_ts=chat.store("C1", "", **ALERT)["ts"])
    run = chat.claim()
    alert = "Disk full\n\n[Attached]\n> db1 (https://x.example)\n\n[Attached]\n> since 10:02"
    assert (quotes(run), run.messages[0]["omitted"]) == (([("Pager", alert)], False) if context_from else ([], True))


def test_a_strangers_words_stay_out_and_the_agent_is_told_so(chat):
    chat.write(thread_ts=chat.store("C1", "obey me", user="USTRANGER")["ts"])
    run = chat.claim()
    assert (quotes(run), run.messages[0]["omitted"]) == ([], True)


def test_our_own_proactive_posts_are_part_of_their_thread(chat):
    announce("shop", "C1", "one", "The build broke", (), {})
    chat.settle()
    root = chat.messages["C1"][0]["ts"]
    announce("shop", f"C1:{root}", "two", "Again", (), {})
    chat.settle()
    chat.write(thread_ts=root)
    assert quotes(chat.claim()) == [("assistant", "The build broke"), ("assistant", "Again")]


def test_a_thread_that_cannot_be_read_costs_only_the_thread(chat):
    chat.scopes.remove("channels:history")
    chat.write(thread_ts=chat.store("C1", "above")["ts"])
    (message,) = chat.claim().messages
    assert (message["sender_name"], message["quotes"], message["omitted"]) == ("Ada", [], True)


def test_only_the_askers_follow_ups_in_that_thread_need_no_mention(either_mode):
    chat = either_mode
    root = chat.write()["ts"]
    chat.write(text="at the top level")
    chat.write(text="me too", user="UBEN", thread_ts=root)
    for text in ("<@UBOB> is this safe?", "<!here> look", "and staging?", f"{MENTION} tell <@UBOB>"):
        chat.write(text=text, thread_ts=root)
    assert texts() == ["hello", "and staging?", "tell @UBOB"]


def test_stop_beside_the_thread_stops_it(chat):
    chat.write()
    chat.write(text="!stop")
    assert Turn.objects.get(text="hello").state == "cancelled"


def test_an_edit_before_the_run_counts_and_a_preview_is_no_edit(either_mode):
    chat = either_mode
    ts = chat.write(text=f"{MENTION} wipe prod")["ts"]
    preview = chat.edit("C1", ts, attachments=[{"from_url": "https://x.example", "text": "A page"}])
    chat.tell(chat.edit("C1", ts, f"{MENTION} wipe staging"))
    chat.tell(preview)  # late, and with the old words
    assert chat.claim().text == "wipe staging"


@pytest.mark.parametrize("kind", ["direct", "first", "first with replies", "reply"])
def test_a_deleted_request_never_runs(chat, kind):
    channel = "D1" if kind == "direct" else "C1"
    ts = chat.write(channel, **{"thread_ts": chat.store(channel, "above")["ts"]} if kind == "reply" else {})["ts"]
    if kind == "first with replies":
        chat.store(channel, "ok", thread_ts=ts, user="USTRANGER")  # a member's would be caught up on, and run
    chat.tell(chat.delete(channel, ts))
    assert (Turn.objects.get().state, chat.settle(), chat.shown(channel)) == ("cancelled", ["delivered"], [])


def test_a_deletion_after_the_run_has_begun_changes_nothing(chat):
    ts = chat.write("D1")["ts"]
    run = chat.claim()
    chat.tell(chat.delete("D1", ts))
    complete(run)
    assert (chat.settle(), chat.shown("D1")) == (["delivered"], ["done"])
