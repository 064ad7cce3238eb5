import asyncio

import pytest

from outbox.models import Attempt, Message
from outbox.sending.payload import payload_data
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, perform_one, report, sends
from tests.outbox.moves import lapse, one_send
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, NotSent
from turns.runners.verbs import Draft
from turns.runs import drafting
from turns.runs.results import finish

SIGN = "\n\n(still writing…)"


def draft(run, text=None, activity=None):
    perform_one(run.lease_id, Draft(text=text, activity=activity))


@pytest.fixture
def run(chat, clock):
    """Its placeholder is showing."""
    chat.write("hello")
    (run,) = chat.claim()
    clock.advance(1)
    assert chat.shown() == ["Working on it…"]
    return run


def test_the_placeholder_grows_about_once_a_second_and_becomes_the_answer(chat, clock, run):
    draft(run, activity="search\n*docs*")
    assert chat.shown() == ["_search \\*docs\\*_\n\nWorking on it…"]
    clock.advance(1)
    draft(run, "Half", "")
    assert chat.shown() == [f"Half{SIGN}"]
    draft(run, "Half an"), draft(run, "Half an answer")
    assert chat.shown() == [f"Half{SIGN}"]
    clock.advance(1)
    assert chat.shown() == [f"Half an answer{SIGN}"]
    draft(run, "Half an answer, and")
    complete(run)
    clock.advance(1)
    assert (chat.shown(), chat.reactions) == (["done"], set())


def test_a_draft_that_changes_in_flight_is_sent_again(chat, clock, run):
    draft(run, "a")
    first = one_send()
    draft(run, "ab")
    clock.advance(1)
    assert not sends()
    report(first)
    assert chat.shown() == [f"ab{SIGN}"]


def test_a_long_draft_shows_its_newest_words(chat, run):
    draft(run, "word " * 200_000 + "newest")
    (shown,) = chat.shown()
    assert (shown.endswith(f"newest{SIGN}"), len(shown) <= 2000) == (True, True)


def test_a_long_stream_stores_no_more_rows_than_a_short_one(chat, clock, run):
    rows = []
    for second in range(30):
        draft(run, f"second {second}")
        report(one_send(), *(["retry"] if second % 7 == 6 else []))
        clock.advance(2)
        rows.append((Message.objects.count(), Attempt.objects.count()))
    assert len(set(rows)) == 1


@pytest.mark.parametrize("how", ["times out", "loses its worker"])
def test_an_edit_that_may_land_late_cannot_overwrite_the_answer(chat, clock, run, how):
    draft(run, "Half")
    late = one_send()
    if how == "times out":
        report(late, "unknown")
    else:
        clock.advance(18)
        lapse()
    complete(run)
    chat.shown()
    if how == "times out":
        chat.land(late)
    clock.advance(20)
    assert chat.shown() == ["done"]


@pytest.mark.parametrize("outcome", ["retry", "rejected"])
def test_a_refused_draft_delays_no_answer_and_fails_nothing(chat, run, outcome):
    draft(run, "Half")
    report(one_send(), outcome, code="no")
    complete(run)
    assert chat.shown() == ["done"]


def test_half_an_answer_goes_when_its_run_fails(chat, run):
    draft(run, "Half")
    chat.shown()
    finish([(run.lease_id, Failure("no"))])
    (notice,) = chat.shown()
    assert notice.startswith("I could not finish")


def test_the_placeholder_says_what_its_turn_waits_for(chat, clock, run):
    chat.write("mine", sender="ben")
    clock.advance(2)
    chat.shown()
    finish([(run.lease_id, NotSent("unreachable"))])
    assert chat.shown() == ["Waiting for the agent…", "Waiting for an earlier request to finish…"]
    clock.advance(5)
    complete(*claim())
    chat.shown()
    claim()
    assert sorted(chat.shown()) == ["Working on it…", "done"]


@pytest.mark.parametrize("keys", ["", "drafts = true"])
def test_a_program_gets_drafts_only_if_it_asks_and_each_under_its_own_key(db, pull, clock, keys):
    pull(keys)
    TurnFactory()
    (run,) = claim()
    got = {}
    for text in ("a", "ab"):
        draft(run, text, "typing")
        for message in sends():
            report(message, receipt=text)
            data = payload_data(message)
            got[message.revision_key] = message.type, data["text"], data["activity"]
        clock.advance(1)
    assert list(got.values()) == ([("progress", "a", "typing"), ("progress", "ab", "typing")] if keys else [])
    complete(run)
    assert one_send().type == "reply"


def test_a_flood_is_stored_as_its_first_words_and_its_last(monkeypatch):
    monkeypatch.setattr(drafting, "EVERY_SECONDS", 0.05)
    stored = []

    async def store(lease_id, one):
        stored.append((one.text, one.activity))

    async def flood():
        drafts = drafting.Drafts(store)
        drafts.put("lease", Draft(text="first"))
        await asyncio.sleep(0)
        drafts.put("lease", Draft(activity="search"))
        for number in range(1000):
            drafts.put("lease", Draft(text=str(number)))
        while "lease" in drafts:
            await asyncio.sleep(0.01)

    asyncio.run(flood())
    assert stored == [("first", None), ("999", "search")]


def test_a_rerun_shows_nothing_of_the_try_that_was_lost(chat, clock, agent):
    agent()
    chat.configure()
    chat.write("a")
    perform_one(chat.claim()[0].lease_id, Draft(text="old half", activity="old tool"))
    clock.advance(16)
    chat.shown()
    sweep(clock.now())
    (rerun,) = chat.claim()
    clock.advance(3)
    assert chat.shown() == ["Working on it…"]
    perform_one(rerun.lease_id, Draft(text="new"))
    clock.advance(3)
    assert chat.shown() == ["new\n\n(still writing…)"]
