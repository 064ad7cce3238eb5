"""The judge, on evidence made by hand."""

from dataclasses import replace
from itertools import islice

import pytest

from raven_reliability.drill.evidence import (
    EFFECTS,
    HURRIED,
    MARK,
    MARKED,
    SAFE,
    Ack,
    Call,
    Evidence,
    Message,
    answer_to,
)
from raven_reliability.drill.faults import FAULTS, schedule
from raven_reliability.drill.judge import judge

# In each conversation the first message was cut short by a fault.
MESSAGES = {
    name: Message(name, channel, "chat")
    for name, channel in {"think": SAFE, "more": SAFE, "pay": EFFECTS, "ship": EFFECTS}.items()
}


def call(type, name, **changes):
    return replace(Call(f"{type}-{name}", type, name, MESSAGES[name].channel, "chat", answer_to(name)), **changes)


def status(state="completed", delivery="delivered", reason=None):
    return {"state": state, "reason": reason, "delivery": {"state": delivery}}


PARKED = status("awaiting_confirmation", "open", "interrupted")
THINK, MORE, PAY, SHIP = call("reply", "think"), call("reply", "more"), call("notice", "pay"), call("reply", "ship")
CALLS = [call("progress", "think"), call("progress", "pay"), THINK, PAY, MORE, SHIP]
LEDGER = ["think", "pay", "think", "ship", "more"]
ACKS = [Ack(message, name) for name, message in MESSAGES.items()] * 2


def evidence(acks=ACKS, calls=CALLS, ledger=LEDGER, **statuses):
    statuses = {name: status() for name in MESSAGES} | {"pay": PARKED} | statuses
    return Evidence(acks, calls, ledger, {turn: status for turn, status in statuses.items() if status})


def swap(old, *new):
    return [one for each in CALLS for one in (new if each == old else [each])]


def with_extra(channel, *said, ending=None, **known):
    """One more message, which ran once. `said` is the (type, text) of each call about it."""
    acks = [*ACKS, Ack(Message("extra", channel, "own"), "extra")]
    calls = [*CALLS, *(Call(f"extra {type}", type, "extra", channel, "own", text) for type, text in said)]
    return replace(evidence(acks, calls, [*LEDGER, "extra"], extra=ending or status()), **known)


REPLY, MARKED_REPLY, NOTICE = ("reply", answer_to("extra")), ("reply", MARK + answer_to("extra")), ("notice", "")
TOO_LATE = status("failed", reason="deadline")

RIGHT = {
    "a reply that came only marked": with_extra(MARKED, MARKED_REPLY),
    "a marked copy of a reply": with_extra(MARKED, REPLY, MARKED_REPLY),
    "a short deadline that really passed": with_extra(HURRIED, NOTICE, ending=TOO_LATE),
    "an answer that waited for the database": with_extra(HURRIED, REPLY, in_time=["extra"]),
    "a bystander that noticed nothing": with_extra(EFFECTS, REPLY, bystanders=["extra"]),
    "a re-run and an interruption": evidence(),
    "sends repeated under their ids": evidence(calls=[*CALLS, THINK, call("progress", "think")]),
    "a late result after its notice": evidence(calls=[*CALLS, call("reply", "pay")], pay=status()),
    "a turn parked before its effect": evidence(ledger=["think", "think", "ship", "more"]),
    "a crash loop that was told": evidence(
        calls=swap(THINK, call("notice", "think")), think=status("failed", reason="crash_loop")
    ),
}
WRONG = {
    "a copy with no mark": ("repeated", "extra", with_extra(MARKED, REPLY, REPLY)),
    "a needless mark": ("lost", "extra", with_extra(EFFECTS, MARKED_REPLY)),
    "a deadline that was met": ("lost", "extra", with_extra(HURRIED, NOTICE, ending=TOO_LATE, in_time=["extra"])),
    "a bystander cut short": ("lost", "extra", with_extra(EFFECTS, NOTICE, ending=PARKED, bystanders=["extra"])),
    "no reply": ("lost", "ship", evidence(calls=swap(SHIP))),
    "no status": ("lost", "ship", evidence(ship=None)),
    "a notice in place of the reply": ("lost", "ship", evidence(calls=swap(SHIP, call("notice", "ship")))),
    "another conversation": ("lost", "ship", evidence(calls=swap(SHIP, replace(SHIP, conversation="other")))),
    "another channel": ("lost", "ship", evidence(calls=swap(SHIP, replace(SHIP, channel=SAFE)))),
    "another's answer": ("lost", "ship", evidence(calls=swap(SHIP, replace(SHIP, text=answer_to("more"))))),
    "a reply without a run": ("lost", "more", evidence(ledger=LEDGER[:-1])),
    "a needless failure": ("lost", "pay", evidence(pay=status("failed", reason="agent_error"))),
    "a crash loop that cannot be one": ("lost", "pay", evidence(pay=status("failed", reason="crash_loop"))),
    "two turns": ("repeated", "more", evidence(acks=[*ACKS, Ack(MESSAGES["more"], "twin")], twin=status())),
    "two effects": ("repeated", "pay", evidence(ledger=[*LEDGER, "pay"])),
    "two replies": ("repeated", "more", evidence(calls=[*CALLS, replace(MORE, key="new")])),
    "two notices": ("repeated", "pay", evidence(calls=[*CALLS, replace(PAY, key="new")])),
    "runs out of order": ("reordered", "think", evidence(ledger=LEDGER[::-1])),
    "replies out of order": ("reordered", "think", evidence(calls=[*swap(THINK), THINK])),
    "a notice out of order": ("reordered", "pay", evidence(calls=[*swap(PAY), PAY])),
    "a placeholder after the ending": ("stranded", "ship", evidence(calls=[*CALLS, call("progress", "ship")])),
    "still running": ("stranded", "ship", evidence(ship=status("running", "open"))),
    "a delivery never settled": ("stranded", "ship", evidence(ship=status(delivery="pending"))),
    "a safe turn parked": ("stranded", "think", evidence(calls=swap(THINK, call("notice", "think")), think=PARKED)),
}


@pytest.mark.parametrize("case", RIGHT)
def test_what_the_guarantees_allow_passes(case):
    assert judge(RIGHT[case]).passed


@pytest.mark.parametrize("case", WRONG)
def test_each_broken_promise_is_found_under_its_own_name(case):
    kind, name, wrong = WRONG[case]
    judgement = judge(wrong)
    assert {kind: list(found) for kind, found in judgement.findings.items() if found} == {kind: [name]}
    assert not judgement.passed


def test_a_drill_in_which_no_fault_hit_a_running_turn_does_not_pass():
    judgement = judge(evidence(calls=swap(PAY, call("reply", "pay")), ledger=list(MESSAGES), pay=status()))
    assert not any(judgement.findings.values())
    assert (judgement.passed, judgement.trouble) == (False, "No fault cut a running turn short.")


def test_a_drill_that_could_not_go_on_does_not_pass():
    assert not judge(replace(evidence(), trouble="serve did not come back")).passed


def test_the_seed_fixes_the_faults_and_each_round_has_them_all():
    size = len(FAULTS)
    first, again, other = (list(islice(schedule(seed, list(FAULTS)), 2 * size)) for seed in (1, 1, 2))
    assert first == again != other
    assert {name for name, _ in first[:size]} == {name for name, _ in first[size:]} == set(FAULTS)
