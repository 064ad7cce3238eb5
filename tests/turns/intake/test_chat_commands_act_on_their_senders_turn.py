import re

import pytest

from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.service import ROOT
from tests.harness.steps import claim, complete, deliver, fresh
from turns.notices import Notices
from turns.recovery.sweep import sweep
from turns.runners.base import Failure, Question
from turns.runs.results import finish

pytestmark = pytest.mark.usefixtures("db", "clock")
NOTICES = Notices()


def told(text, **fields):
    deliver()
    TurnFactory(text=text, **fields)
    return [said for type, said in deliver() if type == "notice"]


@pytest.mark.parametrize("mark", "/!")
def test_commands_skip_the_queue_and_follow_a_turn_through_every_state(clock, mark):
    status, stop, retry = (mark + word for word in ("status", "STOP", "retry "))
    turn = TurnFactory()
    assert told(status) == [NOTICES.status_accepted]
    claim()
    assert told(status) == [NOTICES.status_running]
    clock.advance(16)
    sweep(clock.now())
    assert told(status) == [NOTICES.status_interrupted]
    assert told(retry) == [f"Trying again. “{turn.text}”"]
    finish([(claim()[0].lease_id, Question("Sure?"))])
    assert told(status) == [NOTICES.status_question]
    assert told(stop) == [NOTICES.cancelled]
    assert told(status) == [NOTICES.status_cancelled]
    told(retry)
    finish([(claim()[0].lease_id, Failure("no_stock"))])
    assert told(status) == [NOTICES.status_failed.replace("{code}", "no_stock")]
    told(retry)
    complete(claim()[0])
    assert (told(status), fresh(turn).runs) == ([NOTICES.status_completed], 4)


@pytest.mark.parametrize("other", [{"sender": "sender-2"}, {"conversation": "c2"}], ids=str)
def test_a_command_reaches_only_its_senders_turns_in_its_conversation(other):
    failed, waiting = TurnFactory.create_batch(2)
    finish([(claim()[0].lease_id, Failure("no"))])
    assert told("/status", **other) == [NOTICES.status_none]
    assert told("/stop", **other) == [NOTICES.nothing_to_stop]
    assert told("/retry", **other) == [NOTICES.nothing_to_retry]
    assert (fresh(failed).state, fresh(waiting).state) == ("failed", "accepted")


def test_a_redelivered_command_is_obeyed_once():
    older, newer = TurnFactory.create_batch(2)
    assert [len(told("/stop", message_id="s")) for _ in range(2)] == [1, 0]
    assert (fresh(older).state, fresh(newer).state) == ("accepted", "cancelled")


@pytest.mark.parametrize("text", ["/stop the order", "please /stop", "stop", "/stopped"])
def test_only_a_whole_message_is_a_command(text):
    TurnFactory(text=text)
    assert [run.text for run in claim()] == [text]


def test_configuration_replaces_a_sentence_and_fills_in_only_its_code(configure):
    configure(DEFAULT_CONFIG + '[notices]\nfailed = "失败 {code} {other} %s"')
    TurnFactory()
    finish([(claim()[0].lease_id, Failure("no_stock"))])
    assert deliver() == [("notice", "失败 no_stock {other} %s")]
    assert told("/stop") == [NOTICES.nothing_to_stop]


def test_the_manual_lists_every_sentence():
    rows = re.findall(r"^\| `(\w+)` \|.*\| (.+) \|$", (ROOT / "docs/notices.md").read_text(), re.MULTILINE)
    assert dict(rows) == NOTICES.model_dump()


@pytest.mark.parametrize("since", ["a late answer", "a retry", "a day"])
def test_a_stray_retry_does_not_revive_what_its_sender_stopped(clock, since):
    stopped = TurnFactory()
    TurnFactory(text="/stop")
    if since == "a day":
        clock.advance(86401)
    else:
        TurnFactory()
        (run,) = claim()
        clock.advance(16)
        sweep(clock.now())
        complete(run) if since == "a late answer" else TurnFactory(text="/retry")

    assert told("/retry") == [NOTICES.nothing_to_retry]
    assert fresh(stopped).state == "cancelled"
