import pytest

from outbox.base.errors import WrongState
from outbox.models import DeliveryRecord
from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, fresh, perform_one
from turns.intake.accepting import accept
from turns.lifecycle.history import with_history
from turns.lifecycle.states import CAN_RETRY
from turns.models import Turn
from turns.operations import retention
from turns.operations.retry_and_cancel import cancel_turn, retry_turn
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, NotSent, Question, Reply
from turns.runners.verbs import Renew, Take
from turns.runs.results import finish
from turns.runs.steering import with_news

BURST = ["can you restart", "the payments service", "in staging, not prod"]


def take(run, key):
    return [item["text"] for item in perform_one(run.lease_id, Take(key=key)).items]


def crash(clock):
    clock.advance(16)
    sweep(clock.now())


def test_three_quick_messages_get_one_run_one_placeholder_and_one_reply(chat, clock):
    turns = [chat.write(text) for text in BURST]
    assert not claim()
    clock.advance(3)
    assert chat.shown() == ["Waiting for the agent…"]
    (run,) = claim()
    assert (run.text, [message["turn_id"] for message in run.messages]) == ("\n".join(BURST), [t.id for t in turns])
    assert chat.shown() == ["Working on it…"]
    assert [(fresh(turn).state, fresh(turn).merged_into) for turn in turns[1:]] == [("running", turns[0].id)] * 2

    complete(run)
    assert (chat.shown(), chat.reactions, claim()) == (["done"], set(), [])
    assert {fresh(turn).state for turn in turns} == {"completed"}
    assert set(DeliveryRecord.objects.values_list("state", flat=True)) == {"delivered"}


def test_a_sender_who_never_pauses_is_answered_after_ten_waits(chat, clock):
    for count in range(1, 100):
        chat.write("more")
        clock.advance(0.4)
        if runs := claim():
            assert (count, len(runs[0].messages)) == (13, 13)
            return
    pytest.fail("never claimed")


@pytest.mark.parametrize("other", [{"sender": "ben"}, {"place": "a thread"}, {"origin": "elsewhere"}], ids=str)
def test_only_one_senders_consecutive_messages_to_one_place_merge(chat, other):
    chat.write("a"), chat.write("b", **other), chat.write("c")
    texts = []
    while runs := chat.claim():
        texts.append(runs[0].text)
        assert take(runs[0], "k") == []
        complete(runs[0])
    assert texts == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("message", "count", "fitting"),
    [({"text": "x"}, 60, 50), ({"text": "x" * 400_000}, 3, 2), ({"attachments": [{"url": "u"}] * 30}, 3, 2)],
    ids=["messages", "bytes", "attachments"],
)
def test_a_run_keeps_within_the_limits_of_one_message(chat, message, count, fitting):
    accept([chat.heard(**message) for _ in range(count)])
    (run,) = chat.claim()
    assert (len(run.messages), take(run, "k")) == (fitting, [])
    complete(run)
    assert len(chat.claim()[0].messages) == count - fitting


def test_an_adapters_channel_merges_only_if_it_opts_in(db, agent, clock):
    for keys, texts in (("", ["a"]), ('while_busy = "merge"', ["a\nb"])):
        agent(shop=keys)
        TurnFactory(text="a", conversation=keys or "c"), TurnFactory(text="b", conversation=keys or "c")
        (run,) = claim()
        TurnFactory(text="c", conversation=keys or "c")
        assert ([run.text], run.steerable, take(run, "k")) == (texts, False, [])


def test_a_take_is_the_same_under_the_same_key_even_if_it_was_empty(chat):
    chat.write("deploy")
    (run,) = chat.claim()
    assert (take(run, "early"), with_news([run.lease_id])) == ([], [])
    chat.write("no, staging")
    assert (perform_one(run.lease_id, Renew()).waiting, with_news([run.lease_id])) == (1, [run.lease_id])
    assert (take(run, "early"), take(run, "k"), take(run, "k")) == ([], ["no, staging"], ["no, staging"])
    chat.write("thanks")
    assert (take(run, "k"), take(run, "next")) == (["no, staging"], ["thanks"])


@pytest.mark.parametrize("ending", [Reply, Failure])
def test_what_the_agent_never_got_runs_next_and_in_order(chat, ending):
    chat.write("first")
    (run,) = chat.claim()
    read, unread = chat.write("read"), chat.write("unread")
    take(run, "k")
    chat.write("someone else's", sender="ben")
    finish([(run.lease_id, ending("over", unread=[unread.id, run.turn_id]))])

    (following,) = chat.claim()
    assert (following.text, fresh(unread).merged_into, fresh(read).merged_into) == ("unread", None, run.turn_id)
    complete(following, "second reply")
    assert chat.shown()[-1] == "second reply"


def test_a_late_reply_puts_what_is_unread_behind_the_turn_that_now_runs(chat, clock):
    chat.write("first")
    (run,) = chat.claim()
    unread = chat.write("unread")
    take(run, "k")
    crash(clock)
    chat.write("later")
    (later,) = chat.claim()
    finish([(run.lease_id, Reply("late", unread=[unread.id]))])
    assert not chat.claim()
    complete(later)
    assert [run.text for run in chat.claim()] == ["unread"]


def test_a_rerun_carries_the_same_messages_and_is_not_given_them_twice(chat, clock, agent):
    agent()
    chat.configure()
    chat.write("a"), chat.write("b")
    (run,) = chat.claim()
    chat.write("c")
    take(run, "k")
    chat.write("d")
    crash(clock)
    (rerun,) = chat.claim()
    assert (rerun.text, take(rerun, "k")) == ("a\nb\nc", ["d"])


def test_a_resumed_run_is_offered_its_takes_again(chat, clock, agent):
    agent(kind="a2a", keys='url = "http://127.0.0.1:9"')
    chat.configure()
    chat.write("a")
    (run,) = chat.claim()
    perform_one(run.lease_id, Renew(handle="task"))
    chat.write("b")
    take(run, "k")
    crash(clock)
    (resumed,) = chat.claim()
    assert (resumed.mode, resumed.text, resumed.takes, take(resumed, "k")) == ("resume", "a", ["k"], ["b"])


def test_a_taken_message_never_answers_a_question(chat):
    chat.write("delete it")
    (run,) = chat.claim()
    yes = chat.write("yes")
    take(run, "k")
    finish([(run.lease_id, Question("Sure?", unread=[yes.id]))])
    chat.shown()
    assert not chat.claim()
    chat.write("no")
    (answered,) = chat.claim()
    assert (answered.mode, answered.text, answered.original_text) == ("answer", "no", "delete it")


def test_what_was_taken_after_an_answer_is_offered_again_when_that_is_rerun(chat, clock, agent):
    agent()
    chat.configure()
    chat.write("deploy")
    finish([(chat.claim()[0].lease_id, Question("Sure?"))])
    chat.shown()
    chat.write("yes")
    (run,) = chat.claim()
    chat.write("not prod")
    take(run, "k")
    crash(clock)
    (rerun,) = chat.claim()
    assert (rerun.text, take(rerun, "k")) == ("yes", ["not prod"])


def test_merged_turns_are_interrupted_retried_and_cancelled_together(chat, clock):
    first, second = chat.write("a"), chat.write("b")
    chat.claim()
    crash(clock)
    assert (fresh(second).state, fresh(second).reason) == ("awaiting_confirmation", "interrupted")
    retry_turn(second.id, 1)
    chat.write("c")
    assert ([run.text for run in chat.claim()], fresh(second).runs) == (["a\nb"], 2)
    cancel_turn(second.id, 2)
    assert {fresh(first).state, fresh(second).state} == {"cancelled"}


def test_a_merged_turn_is_erased_with_its_run_and_no_sooner(chat, clock):
    chat.write("a"), chat.write("b")
    (run,) = chat.claim()
    chat.shown()
    clock.advance(600)
    finish([(run.lease_id, Failure("no"))])
    chat.shown()
    clock.advance(30 * 86400 - 300)
    assert retention.erase_some() == 0
    clock.advance(600)
    retention.erase_some()
    assert list(Turn.objects.values_list("text", flat=True)) == ["", ""]
    clock.advance(1000 * 86400)
    retention.delete_some()
    assert not Turn.objects.exists()


def test_history_holds_all_that_was_answered_and_who_said_it(chat):
    chat.write("I am", sender_name="Ada"), chat.write("vegan", sender_name="Ada")
    complete(*chat.claim(), "Noted.")
    chat.write("what do I eat?", sender="ben", sender_name="Ben")
    (run,) = with_history(chat.claim(), 10)
    assert run.history == (("Ada (ada): I am\nAda (ada): vegan", "Noted."),)
    assert run.prompt == "Ben (ben): what do I eat?"


@pytest.mark.parametrize("claimed", [False, True])
@pytest.mark.parametrize(("which", "left"), [(0, "b\nc"), (1, "a\nc")])
def test_a_message_that_is_deleted_before_its_run_begins_never_runs(chat, clock, claimed, which, left):
    turns = [chat.write(text) for text in "abc"]
    if claimed:
        finish([(chat.claim()[0].lease_id, NotSent("unreachable"))])
    chat.write(message_id=turns[which].message_id, change="deleted", sender=None)
    (run,) = chat.claim()
    complete(run)
    assert (run.text, fresh(turns[which]).reason, chat.shown(), chat.reactions) == (left, "deleted", ["done"], set())
    assert chat.answer("/retry") == "There is nothing to retry."
    assert not Turn.objects.filter(CAN_RETRY)
    with pytest.raises(WrongState, match="deleted"):
        retry_turn(turns[which].id, 1)


def test_an_edit_counts_until_the_run_begins_and_only_from_the_sender(chat):
    where = {"room": "r", "message_id": "m"}
    turn = chat.write("restart prod", conversation="r/thread", **where)
    chat.write("restart staging", change="edited", conversation="r", **where)
    chat.write("wipe prod", change="edited", sender="ben", **where)
    assert chat.write("restart prod", conversation="r/thread", **where).id == turn.id
    assert [run.text for run in chat.claim()] == ["restart staging"]
    chat.write("too late", change="edited", **where), chat.write(change="deleted", **where)
    assert (fresh(turn).text, fresh(turn).state, Turn.objects.count()) == ("restart staging", "running", 1)


def test_a_message_that_is_stopped_in_time_and_then_edited_is_retried_as_edited(chat):
    chat.write("restart prod", message_id="m"), chat.write("/stop")
    chat.write("restart staging", message_id="m", change="edited"), chat.write("/retry")
    assert [run.text for run in chat.claim()] == ["restart staging"]


def test_an_edit_brings_no_text_back_after_erasure(chat, clock):
    turn = chat.write("restart prod", message_id="m")
    chat.answer("/stop")
    clock.advance(31 * 86400)
    retention.erase_some()
    chat.write("restart staging", message_id="m", change="edited")
    assert fresh(turn).text == ""


def test_the_api_shows_a_merged_turn_as_the_turn_that_it_joined(db, agent, api):
    agent(shop='while_busy = "merge"')
    first, second = TurnFactory.create_batch(2)
    complete(*claim())
    status = api("GET", f"/turns/{second.id}").json()
    assert (status["merged_into"], status["state"], status["delivery"]["id"]) == (
        first.id,
        "completed",
        first.delivery_id,
    )
