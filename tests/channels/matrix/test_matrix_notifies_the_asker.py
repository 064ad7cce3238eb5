"""By Synapse's own count, and without keeping another bot talking."""

import asyncio
from types import SimpleNamespace

import pytest

from outbox.models import Channel
from raven_reliability.channels.matrix import notifying
from raven_reliability.channels.matrix.places import Place
from raven_reliability.channels.matrix.rendering import TAG
from tests.harness.matrix_rig import Rig
from tests.harness.steps import claim, complete, emit
from tests.harness.synapse import channel_table, in_thread
from turns.models import Turn
from turns.runners.base import Question
from turns.runs.results import finish

AT_ONCE = "merge_within_seconds = 0\nplaceholder_after_seconds = 600\n"


@pytest.fixture
def rig(transactional_db, synapse, configure):
    with Rig(synapse, configure) as rig:
        yield rig


@pytest.mark.parametrize("where", ["direct", "room", "thread"])
def test_a_question_and_the_ending_notify_the_asker_once_each_and_the_agents_words_ping_nobody(rig, where):
    others = [] if where == "direct" else [rig.server.register("ben").call_me("Ben")]
    room = rig.person.room_with(rig.bot, *others)
    rig.start(agent='kind = "pull"', extra="placeholder_after_seconds = 0")
    root = rig.person.say(room, "a topic") if where == "thread" else None
    asked = rig.person.say(room, f"{rig.bot.id}: go", root and in_thread(root))
    (run,) = rig.until(claim)
    rig.until(lambda: rig.seen(room))
    emit(run.lease_id, "key", "So far so good")
    rig.until(lambda: "So far so good" in rig.seen(room))
    assert rig.person.notifications(room) == (0, 0)

    finish([(run.lease_id, Question("Sure?"))])
    rig.until(lambda: "Sure?" in rig.seen(room))
    assert rig.person.notifications(room) == (1, len(others))

    rig.person.say(room, "yes", others and in_thread(root or asked))
    before, _ = rig.person.notifications(room)
    complete(*rig.until(claim), f"@room Ben {' '.join(user.id for user in others)}")
    rig.settle()
    assert rig.person.notifications(room)[0] == before + 1
    assert [user.notifications(room)[1] for user in others] == [0] * len(others)


def test_two_of_ours_that_allow_everyone_never_answer_each_other(rig):
    twin = rig.server.register("twin")
    pair, room = rig.bot.room_with(twin), rig.person.room_with(rig.bot, twin)
    rig.start(named=False, extra=AT_ONCE + channel_table(twin, "*", name="twin", extra=AT_ONCE))
    rig.until(Channel.objects.filter(cursor__account=twin.id).exists)
    twin.say(pair, "typed by hand")
    rig.person.say(room, f"{rig.bot.id}: greet {twin.id}")
    rig.until(lambda: twin.sees(pair, rig.bot) and rig.seen(room) and rig.person.sees(room, twin))
    ends = [rig.bot.say(pair, "the end"), twin.say(pair, "the end"), rig.person.say(room, "!help")]
    rig.until(lambda: Turn.objects.filter(message_id__in=ends).count() == 4)
    assert Turn.objects.exclude(message_id__in=ends).count() == 3


@pytest.mark.parametrize(("msgtype", "most"), [("m.notice", 1), ("m.text", 21)])
def test_a_foreign_bot_that_answers_every_text_with_a_mention_runs_dry_though_we_restart(rig, msgtype, most):
    foreign = rig.server.register("foreign")
    room = rig.person.room_with(rig.bot, foreign)
    rig.start(named=False, extra=AT_ONCE)
    foreign.say(room, f"{rig.bot.id}: hello")
    for said in range(1, 30):
        last = rig.until(lambda said=said: foreign.events(room, rig.bot)[said - 1 :])[-1]
        if last["content"]["msgtype"] != "m.text":
            break
        rig.settle()
        foreign.say(room, f"{rig.bot.id}: beep", {"msgtype": msgtype, "m.mentions": {"user_ids": [rig.bot.id]}})
        if msgtype == "m.notice":
            break
        if said == 3:
            rig.stop().start(named=False, extra=AT_ONCE)
    rig.person.say(room, f"{rig.bot.id}: the end")
    before, _ = rig.person.notifications(room)
    rig.until(lambda: "the end" in rig.seen(room))
    assert Turn.objects.filter(sender=foreign.id).count() <= most
    assert rig.person.notifications(room)[0] == before + 1


def notifies(history, named=False):
    """`history` is oldest first: seconds that pass, "us" for an ending, "quiet" for one held back, and "them"."""
    contents = {"us": {TAG: "k", "msgtype": "m.text"}, "quiet": {notifying.QUIET_FOR: "them"}, "them": {"body": "hi"}}
    contents["file"] = {TAG: "k", "msgtype": "m.file"}
    events, seconds = [], 1
    for step in history:
        if step in contents:
            events.append({"sender": step, "origin_server_ts": seconds * 1000, "content": contents[step]})
        else:
            seconds += step

    async def backwards(*path, **query):
        for event in reversed(events):
            yield event

    ending = SimpleNamespace(final=True, index=0, count=1)
    fields = notifying.fields(SimpleNamespace(backwards=backwards), ending, Place("!r", sender="them"), named)
    return asyncio.run(fields).get("msgtype") == "m.text"


HASTY, SLOW = ["us", 1, "them"], ["us", 60, "them"]


@pytest.mark.parametrize(
    ("history", "named", "expected"),
    [
        (HASTY * 4, False, True),
        (HASTY * 5, False, False),
        (HASTY * 19, True, True),
        (HASTY * 20, True, False),
        (SLOW * 19, False, True),
        (SLOW * 20, False, False),
        (["us", "us", 60, "them", "them"] * 20, False, False),
        ([*SLOW * 20, "us", 601, "them"], False, True),
        ([*SLOW * 20, "quiet", 20, "them"], False, True),
        ([*SLOW * 20, "quiet", 20, "them", *SLOW], False, True),
        ([*HASTY * 5, "quiet", 1, "them"], False, False),
        (["file", 60, "them"] * 20, False, False),
        ([*SLOW * 20, "file", "quiet", 20, "them"], False, False),
        ([*["file", 60, "them"] * 20, "quiet", 20, "them"], False, True),
    ],
    ids=range(14),
)
def test_only_a_long_row_of_rounds_costs_a_notification_and_a_person_gets_the_next(history, named, expected):
    assert notifies(history, named) == expected
