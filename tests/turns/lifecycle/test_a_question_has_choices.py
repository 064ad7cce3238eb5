import pytest

from tests.factories import TurnFactory
from tests.harness.service import TOKEN
from tests.harness.steps import claim, deliver, fresh, report, sends
from turns.intake.incoming import Click
from turns.notices import Notices
from turns.operations import orphans
from turns.recovery import restoring
from turns.recovery.sweep import sweep
from turns.runners.base import Interrupted, Question
from turns.runs.results import finish

NOTICES = Notices()
PULL_AGENT = f"""
    agents.assistant.kind = "pull"
    channels.shop = {{ kind = "pull", agent = "assistant" }}
    clients.test = {{ token = "{TOKEN}", channels = ["shop"], agents = ["assistant"] }}
"""


def ask(chat, run=None, choices=("Staging", "Prod"), **rules):
    """Returns what its buttons carry."""
    if not run:
        chat.write("deploy")
        (run,) = chat.claim()
    finish([(run.lease_id, Question("Where?", choices=choices, **rules))])
    chat.shown()
    (key,) = chat.buttons.values()
    return key


def click(chat, key, choice=0, **fields):
    chat.write(click=Click(question=key, choice=choice), conversation="unknown to the platform", **fields)


def test_only_the_first_click_of_the_asker_on_the_open_question_counts(chat):
    old = ask(chat)
    click(chat, old, sender="eve"), click(chat, old, 2), click(chat, "no such question")
    assert not chat.claim()
    click(chat, old, 1), click(chat, old, 0)
    (run,) = chat.claim()
    assert (run.mode, run.text, chat.shown(), chat.buttons) == ("answer", "Prod", ["Where?"], {})

    ask(chat, run)
    click(chat, old)
    assert not chat.claim()


def test_a_moderator_may_answer_and_the_agent_learns_who_did(chat):
    chat.configure(moderators=["mo"])
    key = ask(chat)
    assert not chat.write("lunch, anyone?", sender="mo", addressed=False)
    click(chat, key, sender="mo")
    assert chat.claim()[0].messages[0]["sender"] == "mo"


@pytest.mark.parametrize(
    ("choices", "typed", "answer"),
    [
        (["Staging", "Prod"], " 2. ", "Prod"),
        (["Staging", "Prod"], "staging!", "Staging"),
        (["Staging", "Prod"], "neither", "neither"),
        (["2", "4"], "2", "2"),
    ],
)
def test_a_typed_choice_reaches_the_agent_in_its_own_words(chat, choices, typed, answer):
    ask(chat, choices=choices)
    chat.write(typed, addressed=False)
    assert [run.text for run in chat.claim()] == [answer]


def test_a_remark_to_someone_else_is_no_answer(chat):
    ask(chat)
    assert not chat.write("@bob is this safe?", addressed=False, for_others=True, in_thread=True)
    assert not chat.claim()


def test_other_words_leave_an_approval_open_with_one_reminder_and_are_kept(chat):
    ask(chat, only_choices=True)
    others = [chat.write("hmm"), chat.write("what?")]
    assert (chat.claim(), chat.shown().count(NOTICES.only_choices), len(chat.buttons)) == ([], 1, 1)
    chat.write("1")
    assert ([run.text for run in chat.claim()], {fresh(turn).state for turn in others}) == (["Staging"], {"accepted"})


@pytest.mark.parametrize("how", ["a stop", "its deadline", "a restore"])
def test_the_buttons_go_however_the_question_ends(chat, clock, how):
    ask(chat)
    if how == "a stop":
        chat.write("/stop")
    elif how == "its deadline":
        clock.advance(86401)
        sweep(clock.now())
    else:
        restoring.assume_done(*restoring.uncertain_deliveries())
    assert (chat.shown()[0], chat.buttons) == ("Where?", {})


def test_buttons_that_land_after_the_answer_are_removed_too(chat):
    chat.write("deploy")
    (run,) = chat.claim()
    chat.shown()
    finish([(run.lease_id, Question("Where?", choices=["Prod"]))])
    (question,) = sends()
    chat.land(question)
    click(chat, question.key)
    report(question, receipt=question.key)
    assert (chat.shown(), chat.buttons) == (["Where?"], {})


def test_an_agent_that_stops_waiting_is_resumed_and_never_run_anew(chat, clock):
    key = ask(chat, expires_in=60, handle="task")
    clock.advance(61)
    click(chat, key)
    sweep(clock.now())
    (run,) = claim()
    assert (run.mode, run.handle, chat.shown(), chat.buttons) == (
        "resume",
        "task",
        ["Where?", NOTICES.question_expired],
        {},
    )


def test_a_run_that_lost_its_handle_after_an_expired_question_is_not_resumed(chat, clock, agent):
    agent(kind="a2a", keys='url = "http://127.0.0.1:9"\nreplay_safe = true')
    chat.configure()
    ask(chat, expires_in=60, handle="task")
    clock.advance(61)
    sweep(clock.now())
    finish([(claim()[0].lease_id, Interrupted("reset"))])
    assert [(run.mode, run.text) for run in chat.claim()] == [("run", "deploy")]


def test_a_channel_can_be_abandoned_with_buttons_still_to_remove(chat, settings):
    ask(chat)
    chat.write("/stop")
    settings.CHANNELS = {}
    orphans.abandon_deliveries(list(orphans.owed_on("shop").values_list("id", flat=True)))
    assert not orphans.advice()


def test_a_program_gets_numbered_lines_and_the_choices(db):
    TurnFactory()
    finish([(claim()[0].lease_id, Question("Where?", choices=["Staging", "Prod"]))])
    (question,) = sends()
    assert (question.part["text"], question.choices) == ("Where?\n\n1. Staging\n2. Prod", ["Staging", "Prod"])


@pytest.mark.parametrize("choices", [["x" * 76], [str(n) for n in range(21)], ["a", "A"], ["a\n2. b"], [" "], "yes"])
def test_choices_past_the_limits_are_refused(db, configure, api, choices):
    configure(PULL_AGENT)
    turn = TurnFactory()
    (run,) = claim()
    refusal = api("POST", f"/leases/{run.lease_id}/ask", {"key": "k", "text": "?", "choices": choices})
    assert (refusal.status_code, "choices" in refusal.json()["detail"]) == (422, True)
    finish([(run.lease_id, Question("?", choices=choices))])
    assert fresh(turn).reason == "bad_choices"


def test_a_pull_worker_hears_that_its_question_was_stopped_until_it_says_done(db, configure, api, clock):
    def stops():
        clock.advance(31)
        return api("POST", "/stops", {"agent": "assistant"}).json()["items"]

    configure(PULL_AGENT)
    turn = TurnFactory()
    finish([(claim()[0].lease_id, Question("Sure?", handle="session 7"))])
    deliver()
    assert not stops()
    TurnFactory(text="/stop")
    (stop,) = stops()
    assert ((stop["turn_id"], stop["handle"]), stops()) == ((turn.id, "session 7"), [stop])
    api("POST", f"/stops/{stop['id']}/done")
    assert not stops()
