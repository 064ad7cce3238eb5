import pytest

from tests.factories import TurnFactory
from tests.harness.steps import claim, complete, fresh, report, sends
from turns.intake.accepting import accept
from turns.lifecycle.history import with_history
from turns.models import Turn
from turns.notices import Notices
from turns.recovery.sweep import sweep

NOTICES = Notices()


def interrupted(chat, clock, text, **fields):
    turn = chat.write(text, **fields)
    chat.claim()
    clock.advance(16)
    sweep(clock.now())
    return turn


def test_stop_ends_all_of_its_senders_turns_and_says_what_goes_on(chat):
    deploy = chat.write("deploy")
    chat.claim()
    bens, correction = chat.write("mine", sender="ben"), chat.write("no wait")
    said = chat.answer("!stop")
    assert said == f"{NOTICES.cancelled}\n\nWhat I stopped: “deploy”, “no wait”\n\n" + NOTICES.not_stopped.format(
        count=1
    )
    assert [fresh(turn).state for turn in (deploy, bens, correction)] == ["cancelled", "accepted", "cancelled"]


def test_a_burst_that_is_stopped_before_it_runs_is_retried_whole(chat):
    chat.write("can you restart"), chat.write("staging"), chat.write("/stop"), chat.write("/retry")
    assert [run.text for run in chat.claim()] == ["can you restart\nstaging"]


def test_a_moderator_stops_anyones(chat):
    chat.configure(moderators=["mo"])
    turn = chat.write("deploy")
    chat.write("/stop", sender="ben")
    assert fresh(turn).state == "accepted"
    chat.write("/stop", sender="mo")
    assert (fresh(turn).state, fresh(turn).reason) == ("cancelled", "moderator")


def test_beside_a_thread_a_command_reaches_that_rooms_threads_and_no_other(chat):
    here, elsewhere = chat.write("deploy", room="r", conversation="r/1"), chat.write("x", room="s", conversation="s/1")
    assert chat.answer("!stop", room="r", conversation="r/2", in_thread=True) == NOTICES.nothing_to_stop
    assert chat.answer("!status", room="r", conversation="r/3") == NOTICES.status_accepted
    chat.write("!stop", room="r", conversation="r/4", addressed=False)
    assert (fresh(here).state, fresh(elsewhere).state) == ("cancelled", "accepted")
    assert chat.shown("r/1") == chat.shown("r/4") == [f"{NOTICES.cancelled}\n\nWhat I stopped: “deploy”"]


def test_a_stop_reaches_a_thread_that_began_in_the_same_batch(chat):
    accept([chat.heard("deploy", room="r", conversation="r/1"), chat.heard("!stop", room="r", conversation="r/2")])
    assert Turn.objects.get(text="deploy").state == "cancelled"


def test_a_second_retry_never_reaches_an_older_request(chat, clock):
    older = interrupted(chat, clock, "pay the invoice")
    interrupted(chat, clock, "send *the* mail")
    assert chat.answer("/retry") == "Trying again. “send \\*the\\* mail”"
    assert chat.answer("/retry") == NOTICES.nothing_to_retry
    complete(*chat.claim())
    assert (chat.answer("/retry"), fresh(older).runs) == (NOTICES.nothing_to_retry, 1)


def test_status_tells_of_an_earlier_interruption_and_a_failed_reply_which_resend_sends(chat, clock):
    interrupted(chat, clock, "pay")
    chat.write("hello")
    (run,) = chat.claim()
    chat.shown()
    complete(run, "the reply")
    report(*sends(), "rejected")
    lines = [NOTICES.status_undelivered, NOTICES.earlier("interrupted", "“pay”"), NOTICES.resend_hint]
    assert chat.answer("/status") == "\n\n".join(lines)
    assert chat.answer("/resend", sender="ben") == NOTICES.nothing_to_resend
    assert (chat.answer("/resend"), claim()) == ("the reply", [])
    assert chat.answer("/resend") == NOTICES.nothing_to_resend


def test_a_notice_about_an_earlier_request_quotes_it(chat, clock):
    chat.write("pay")
    chat.claim()
    chat.write("hello", sender="ben")
    clock.advance(16)
    sweep(clock.now())
    assert f"“pay”: {NOTICES.interrupted}" in chat.shown()


def test_new_starts_afresh_in_queue_order(chat):
    def answered():
        (run,) = with_history(chat.claim(), 10)
        complete(run)
        return run.text, run.session == first.conversation_id, [asked for asked, _ in run.history]

    first = chat.write("a")
    assert answered() == ("a", True, [])
    chat.write("b"), chat.write("/new"), chat.write("c")
    assert [answered(), answered()] == [("b", True, ["a"]), ("c", False, [])]
    chat.write("d")
    assert answered() == ("d", False, ["c"])


@pytest.mark.parametrize(("fields", "allowed"), [({}, False), ({"sender": "mo"}, True), ({"direct": True}, True)])
def test_in_a_group_with_moderators_only_they_start_afresh(chat, fields, allowed):
    chat.configure(moderators=["mo"])
    assert chat.answer("/new", **fields) == (NOTICES.started_afresh if allowed else NOTICES.moderators_only)


def test_help_lists_our_commands_and_the_others_reach_the_agent(chat):
    chat.configure(commands=["help", "stop"])
    assert [line.split(":")[0] for line in chat.answer("/help").splitlines()[2:]] == ["- /help", "- /stop"]
    chat.write("/new")
    assert [run.text for run in chat.claim()] == ["/new"]


@pytest.mark.parametrize("text", ["/new", "/help", "/resend"])
def test_an_adapters_agent_keeps_its_own_commands(db, text):
    TurnFactory(text=text)
    assert [run.text for run in claim()] == [text]
