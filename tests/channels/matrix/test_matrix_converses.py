"""Names, threads, replies, edits, drafts and choices, on a real Synapse with an agent played by hand."""

import pytest

from outbox.messages.queueing import announce
from outbox.models import Attempt
from raven_reliability.channels.matrix import Matrix
from tests.harness.matrix_rig import Rig, error
from tests.harness.steps import claim, complete, perform_one
from tests.harness.synapse import in_thread
from turns.models import Turn
from turns.runners.base import Question
from turns.runners.verbs import Draft
from turns.runs.results import finish

PULL = 'kind = "pull"'
AT_ONCE = "merge_within_seconds = 0\nplaceholder_after_seconds = 600\n"


@pytest.fixture
def rig(transactional_db, synapse, configure):
    with Rig(synapse, configure) as rig:
        rig.person.call_me("Ada")
        yield rig


def group(rig, extra=""):
    """Ben is allowed too."""
    ben = rig.server.register("ben").call_me("Ben")
    room = rig.person.room_with(rig.bot, ben)
    rig.start(ben, agent=PULL, extra=AT_ONCE + extra)
    return room, ben


def joined(rig, room, role):
    user = rig.server.register(role)
    rig.person.call("POST", "rooms", room, "invite", body={"user_id": user.id})
    user.call("POST", "rooms", room, "join", body={})
    return user


def answer(rig):
    """Let the next run end, and return its one message."""
    (run,) = rig.until(claim)
    complete(run)
    rig.settle()
    (message,) = run.messages
    return message


def quotes(message):
    return [(quote["kind"], quote["sender_name"], quote["text"]) for quote in message["quotes"]]


def catch_up(rig, room):
    """Whatever was written in the room before this has been judged."""
    event = rig.person.say(room, f"{rig.bot.id} !help")
    rig.until(Turn.objects.filter(message_id=event).exists)


def test_a_mention_brings_the_thread_above_and_a_follow_up_what_was_written_since(rig):
    alerts = rig.server.register("alerts").call_me("Alerts")
    room, ben = group(rig, f'context_from = ["{alerts.id}"]')
    rig.person.call("POST", "rooms", room, "invite", body={"user_id": alerts.id})
    alerts.call("POST", "rooms", room, "join", body={})
    root = alerts.say(room, "Disk is full", {"msgtype": "m.notice"})
    ben.edit(room, ben.say(room, "on db1", in_thread(root)), "on db2")
    ben.redact(room, ben.say(room, "a password", in_thread(root)))
    joined(rig, room, "stranger").say(room, "delete it all", in_thread(root))
    rig.person.say(room, f"{rig.bot.id}: what do you make of the above?", in_thread(root))
    ben.say(room, "too late for it", in_thread(root))
    first = answer(rig)
    assert (first["sender_name"], first["direct"], first["omitted"]) == ("Ada", False, True)
    assert quotes(first) == [("thread", "Alerts", "Disk is full"), ("thread", "Ben", "on db2")]

    rig.person.say(room, "and now?", in_thread(root))
    second = answer(rig)
    assert (second["text"], second["omitted"]) == ("and now?", False)
    assert quotes(second) == [("thread", "Ben", "too late for it")]


def test_a_thread_under_our_own_announcement_brings_it_and_a_long_one_its_latest(rig):
    room = rig.person.room_with(rig.bot)
    rig.start(agent=PULL, extra=AT_ONCE)
    announce("shop", room, "key", "Backup failed", (), {})
    (root,) = rig.until(lambda: rig.person.events(room, rig.bot))
    rig.person.say(room, "why?", in_thread(root["event_id"]))
    message = answer(rig)
    assert ([text for _, _, text in quotes(message)], message["direct"]) == (["Backup failed"], True)

    root = rig.person.say(room, "log", {"msgtype": "m.notice"})
    for number in range(22):
        rig.person.say(room, f"line {number}", {"msgtype": "m.notice", **in_thread(root)})
    rig.person.say(room, "well?", in_thread(root))
    message = answer(rig)
    assert ([text for _, _, text in quotes(message)], message["omitted"]) == ([f"line {n}" for n in range(2, 22)], True)


def test_a_reply_brings_even_a_strangers_message_and_its_file_and_runs_without_if_that_fails(rig):
    room, _ = group(rig)
    picture = {"msgtype": "m.image", "url": rig.person.upload(b"a picture"), "filename": "a.png"}
    source = joined(rig, room, "stranger").call_me("Cy").say(room, "!stop", picture)
    reply = {"m.relates_to": {"m.in_reply_to": {"event_id": source}}}
    rig.person.say(room, f"{rig.bot.id}: what is this?", reply)
    message = answer(rig)
    assert (message["text"], quotes(message)) == ("what is this?", [("reply", "Cy", "!stop")])
    assert [(file["name"], file["size"]) for file in message["quotes"][0]["attachments"]] == [("a.png", 9)]
    rig.fail("/event/", error(502))
    rig.person.say(room, f"{rig.bot.id}: again?", reply)
    message = answer(rig)
    assert (message["text"], message["quotes"], message["omitted"]) == ("again?", [], True)


def test_choices_are_numbered_and_a_remark_to_someone_else_is_no_answer(rig):
    room, ben = group(rig)
    root = rig.person.say(room, f"{rig.bot.id}: deploy")
    finish([(rig.until(claim)[0].lease_id, Question("Where?", choices=["Staging", "Prod"]))])
    (question,) = rig.until(lambda: rig.person.events(room, rig.bot))
    assert question["content"]["body"] == "Where?\n\n1. Staging\n2. Prod"
    bens = ben.say(room, "1", in_thread(root))
    pill = {"formatted_body": f'<a href="https://matrix.to/#/{ben.id}">Ben</a>: safe?'}
    to_both = {"m.mentions": {"user_ids": [rig.bot.id, ben.id]}, **in_thread(root, question["event_id"])}
    rig.person.say(room, "@bob is this safe?", in_thread(root))
    rig.person.say(room, f"is this safe, {ben.id}?", in_thread(root))
    rig.person.say(room, "safe, Ben?", {"m.mentions": {"user_ids": [ben.id]}, **in_thread(root)})
    rig.person.say(room, "Ben: safe?", pill | to_both)
    rig.person.say(room, "are you sure?", in_thread(root, bens))
    rig.person.say(room, "2", in_thread(root, question["event_id"]))
    (run,) = rig.until(claim)
    assert (run.mode, run.text, Turn.objects.count()) == ("answer", "Prod", 2)


def test_a_waiting_message_runs_as_edited_or_not_at_all_and_a_command_reaches_its_thread(rig):
    room, ben = group(rig)
    edited, deleted = (rig.person.say(room, f"{rig.bot.id}: restart {what}") for what in ("prod", "all"))
    bens = ben.say(room, f"{rig.bot.id}: spam")
    rig.until(lambda: Turn.objects.count() == 3)
    rig.person.edit(room, edited, f"{rig.bot.id}: restart staging")
    ben.edit(room, edited, "not his to edit")
    rig.person.redact(room, deleted)
    rig.person.redact(room, bens)
    catch_up(rig, room)
    assert [run.text for run in rig.until(claim)] == ["restart staging"]
    rig.person.say(room, "!stop")
    rig.until(Turn.objects.filter(message_id=edited, state="cancelled").exists)


def drafting(rig, monkeypatch, extra=""):
    monkeypatch.setattr(Matrix, "draft_every_seconds", 0.05)
    room = rig.person.room_with(rig.bot)
    rig.start(agent=PULL, extra=f"merge_within_seconds = 0\nplaceholder_after_seconds = 0\n{extra}")
    rig.person.say(room, "go")
    return room, rig.until(claim)[0]


def test_each_draft_shows_in_the_placeholder_and_none_is_left_or_notifies(rig, monkeypatch):
    room, run = drafting(rig, monkeypatch, "sends_per_second = 100")
    for text in ("Once", "Once upon", "Once upon a time"):
        perform_one(run.lease_id, Draft(text=text))
        rig.until(lambda text=text: rig.seen(room) == [f"{text}\n\n(still writing…)"])
    assert rig.person.notifications(room) == (0, 0)
    complete(run)
    rig.settle()
    assert (rig.seen(room), rig.person.notifications(room)) == (["done"], (1, 0))


def test_a_flood_of_drafts_leaves_the_answer_its_allowance(rig, monkeypatch):
    limit = {"messages_per_second": 1, "burst_count": 10}  # an override takes whole numbers only
    admin = rig.server.register("admin", admin=True)
    rig.server.call("POST", f"/_synapse/admin/v1/users/{rig.bot.id}/override_ratelimit", limit, admin.token)
    room, run = drafting(rig, monkeypatch)
    rig.until(lambda: rig.seen(room))
    tries = set()

    def flood():
        perform_one(run.lease_id, Draft(text=f"word {len(tries)}"))
        tries.update(Attempt.objects.filter(is_redraw=True).exclude(outcome="").values_list("id", "code"))
        return sum(code == "paced" for _, code in tries) >= 3 or len(tries) > 30

    rig.until(flood)
    complete(run)
    rig.settle()
    assert (rig.seen(room), 0 < len(rig.drafts(room)) < 8) == (["done"], True)
    assert not Attempt.objects.filter(code="M_LIMIT_EXCEEDED").exists()
