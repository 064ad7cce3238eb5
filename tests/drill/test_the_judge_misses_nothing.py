"""The judge, on evidence made by hand."""

from dataclasses import replace
from itertools import islice

import pytest

from raven_reliability.drill import files
from raven_reliability.drill.evidence import (
    CHOICES,
    EFFECTS,
    EFFECTS_TALK,
    HURRIED,
    IN_DOUBT,
    MARK,
    MARKED,
    REMINDER,
    SAFE,
    SAFE_TALK,
    STEPS,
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


def status(state="completed", delivery="delivered", reason=None, merged_into=None):
    return {"state": state, "reason": reason, "merged_into": merged_into, "delivery": {"state": delivery}}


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


def talk(*said, read="go fix", channel=EFFECTS_TALK, bursts=(), **statuses):
    """`fix` follows `go`, and is merged into its run. `said` is the (name, type, text) of each call."""
    statuses = {"go": status(), "fix": status(merged_into="go")} | statuses
    acks = [Ack(Message(name, channel, "own", is_choice=name == "choice"), name) for name in statuses]
    calls = [
        Call(f"talk {key}", type, name, channel, "own", text, text == "half", CHOICES if type == "question" else ())
        for key, (name, type, text) in enumerate(said)
    ]
    return replace(evidence([*ACKS, *acks], [*CALLS, *calls], [*LEDGER, *read.split()], **statuses), bursts=bursts)


HALF, BOTH, ASKED = ("go", "progress", "half"), ("go", "reply", "done go fix"), ("go", "question", "Which?")
APART, CHOSE = [("go", "reply", "done go"), ("fix", "reply", "done fix")], ("go", "reply", "done go fix right")
ANSWER, SHARES_PARKED = status(reason="answer"), PARKED | {"merged_into": "go"}

MADE = files.made_from(files.sent_with("extra"))


def with_file(came_back, file_ids=("f",)):
    known = with_extra(EFFECTS, REPLY, digests={"f": files.digest(came_back)})
    known.acks[-1] = Ack(replace(known.acks[-1].message, has_file=True), "extra")
    known.calls[-1] = replace(known.calls[-1], file_ids=file_ids)
    return known


RIGHT = {
    "a file that came back": with_file(MADE),
    "one streamed reply for a burst": talk(HALF, ("fix", "notice", REMINDER), BOTH, bursts=[["go", "fix"]]),
    "a correction that ran next": talk(*APART, fix=status()),
    "one notice for a merged run": talk(HALF, ("go", "notice", ""), read="go", go=PARKED, fix=SHARES_PARKED),
    "a safe run that read both again": talk(BOTH, read="go fix go fix", channel=SAFE_TALK),
    "a choice": talk(ASKED, CHOSE, read="go fix choice", choice=ANSWER),
    "a reply that came only marked": with_extra(MARKED, MARKED_REPLY),
    "a marked copy of a reply": with_extra(MARKED, REPLY, MARKED_REPLY),
    "a short deadline that really passed": with_extra(HURRIED, NOTICE, ending=TOO_LATE),
    "an answer that waited for the database": with_extra(HURRIED, REPLY, in_time=["extra"]),
    "a crash inside a step": with_extra(STEPS, ("notice", IN_DOUBT), ending=PARKED),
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
    "a file cut short": ("lost", "extra", with_file(MADE[:-1])),
    "a reply without its file": ("lost", "extra", with_file(MADE, file_ids=())),
    "a file that cannot be downloaded": ("lost", "extra", with_file(MADE, file_ids=["gone"])),
    "a merged message never read": ("lost", "fix", talk(BOTH, read="go")),
    "a reply that leaves one out": ("lost", "go", talk(APART[0])),
    "half an answer as the reply": ("lost", "go", talk(("go", "reply", "half"))),
    "a reminder and no ending": (
        "lost",
        "fix",
        talk(APART[0], ("fix", "notice", REMINDER), fix=SHARES_PARKED | {"merged_into": None}),
    ),
    "a number in place of its choice": ("lost", "go", talk(ASKED, ("go", "reply", "done go fix 2"), choice=ANSWER)),
    "a choice taken for a request": ("lost", "choice", talk(ASKED, CHOSE, choice=status())),
    "a correction acted on twice": ("repeated", "fix", talk(BOTH, read="go fix fix")),
    "a merged message answered again": ("repeated", "fix", talk(BOTH, APART[1])),
    "a choice acted on twice": ("repeated", "choice", talk(ASKED, CHOSE, read="go fix choice choice", choice=ANSWER)),
    "a question asked twice": ("repeated", "go", talk(ASKED, ASKED, CHOSE, choice=ANSWER)),
    "a burst split up": ("repeated", "fix", talk(*APART, fix=status(), bursts=[["go", "fix"]])),
    "a correction read first": ("reordered", "go", talk(BOTH, read="fix go")),
    "half an answer left showing": ("stranded", "go", talk(BOTH, HALF)),
    "a merged message's placeholder": ("stranded", "fix", talk(("fix", "progress", ""), BOTH)),
    "a copy with no mark": ("repeated", "extra", with_extra(MARKED, REPLY, REPLY)),
    "a needless mark": ("lost", "extra", with_extra(EFFECTS, MARKED_REPLY)),
    "a deadline that was met": ("lost", "extra", with_extra(HURRIED, NOTICE, ending=TOO_LATE, in_time=["extra"])),
    "a crash between steps that was told": ("stranded", "extra", with_extra(STEPS, NOTICE, ending=PARKED)),
    "a run cut short by a reload": ("lost", "extra", with_extra(EFFECTS, NOTICE, ending=PARKED, reloaded=["extra"])),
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
