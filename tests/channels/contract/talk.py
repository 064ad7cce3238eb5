"""The contract's second half: kill the service in mid-conversation, and each message still has one whole answer.

A kind's test gives `check_talk` a platform as `suite` describes it, with these as well:

    talk_calls                    those of "fetch", "typing", "draft", "question", "retire buttons" that it makes
    config(url, delay)            `delay` is its `placeholder_after_seconds`. It steers, and shows drafts

With "fetch":

    begin_thread(conversation, text)   words that the bot is not told of, under which the rest is written

With "retire buttons":

    buttons(conversation)              the labels that a person sees now
    press(conversation, *clicks)       in quick succession. Each is a label, and whether a stranger clicks it
    check_lost_copy(conversation)      under `mark`: what becomes of the buttons on a post whose id never came
"""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from tests.channels.contract.gate import Gate
from tests.channels.contract.suite import CONFIG, seen_once
from tests.harness.waiting import until
from turns.runners.base import Question

LONG = 240
DELAY = 2  # a question that comes sooner is posted, and a later one may be edited into the placeholder
SIDES = ("before", "after")


def agent(run):
    """`NAME VERB`. It touches the file `NAME ready` at its point, and notes each ending in the file `NAME ended`."""
    home, (name, verb) = Path(os.environ["RAVEN_RELIABILITY_HOME"]), run.original_text.split()[:2]
    messages = list(run.messages)

    def wait_for(signal):
        until((home / f"{name} {signal}").exists, LONG)

    def end(words):
        with (home / f"{name} ended").open("a") as file:
            print(words, file=file)
        return words

    if verb in ("open", "ask", "draft", "take") and run.mode == "run":
        (home / f"{name} began").touch()
        wait_for("go")
    if verb in ("ask", "blurt") and run.mode == "run":
        return Question(end("Which?"), handle=1, choices=["Yes", "No"], only_choices=True)
    if verb == "take" and len(messages) == 1:
        messages += run.take(wait=LONG)
    if verb == "draft":
        run.draft("half again" if (home / "killed").exists() else "half")
    if verb != "open":
        (home / f"{name} ready").touch()
        wait_for("finish")
    if run.mode == "answer":
        return end(f"chose {run.text}")
    return end(" ".join(one["text"].split()[-1] for said in messages for one in (*said["quotes"], said)))


@dataclass
class Case:
    """One conversation. `prepare` brings it to where it can wait, and `trigger` begins a call, which soon times out."""

    platform: object
    point: str
    when: str

    def __post_init__(self):
        self.conversation = self.platform.new_conversation()
        self.name = f"{self.point}-{self.when}".replace(" ", "-")

    def __repr__(self):
        return self.name

    @property
    def stop(self):
        return self.point, self.when

    def prepare(self):
        yield from ()

    def trigger(self):
        pass

    def is_at_its_point(self):
        """A point that is no call is a commit, which `prepare` has reached."""
        return self.stop[0] not in self.platform.talk_calls or self.conversation in self.gate.held

    def go_on(self):
        yield from ()

    def write(self, words):
        self.platform.write(self.conversation, f"{self.name} {words}")

    def signal(self, word):
        (self.service.home / f"{self.name} {word}").touch()

    def has(self, word):
        return (self.service.home / f"{self.name} {word}").exists()

    def shows(self, words):
        return any(words in text for text in self.platform.shown(self.conversation))

    def has_a_placeholder(self):
        return bool({"placeholder", "typing"} & set(self.gate.calls[self.conversation]))

    def accepted(self):
        return len(self.service.rows(f"SELECT id FROM turns_turn WHERE text LIKE '{self.name} %'"))


class Burst(Case):
    """It gathers behind a run that takes nothing, so no clock decides what merges."""

    endings = ("open", "one two three")

    def prepare(self):
        self.write("open")
        yield lambda: self.has("began")
        for word in ("one", "two", "three"):
            self.write(word)
        yield lambda: self.accepted() == 4
        if self.when == "after":
            self.signal("go")
            yield lambda: self.has("ready")


class Take(Case):
    endings = ("take correction",)

    def prepare(self):
        self.write("take")
        yield lambda: self.has("began")
        self.write("correction")
        yield lambda: self.accepted() == 2
        if self.when == "after":  # the take is committed, and the agent dies before it has used the words
            self.signal("go")
            yield lambda: self.has("ready")


class Thread(Case):
    endings = ("alert explain",)

    def __post_init__(self):
        super().__post_init__()
        self.platform.begin_thread(self.conversation, "alert")

    def prepare(self):
        if self.point == "stored thread":
            self.write("explain")
            yield lambda: self.has("ready")


class Draft(Case):
    endings = ("draft",)

    def prepare(self):
        if self.point == "draft":
            self.write("draft")
            yield lambda: self.has("began") and self.has_a_placeholder()

    def trigger(self):
        if self.point == "typing":
            self.write("draft")
        else:
            self.signal("go")

    def go_on(self):
        yield lambda: self.shows("half again")


class Ask(Case):
    endings = ("Which?", "chose Yes")

    @property
    def stop(self):
        return self.point.removeprefix("early "), self.when

    def prepare(self):
        if self.point != "early question":
            self.write("ask")
            yield self.has_a_placeholder
        if "question" not in self.point:
            self.signal("go")
            yield self.is_asked
        if self.stop == ("click", "after"):
            self.answer()
            yield lambda: self.has("ready")

    def trigger(self):
        if self.point == "early question":
            self.write("blurt")
        elif self.point == "retire buttons":
            self.answer()
        self.signal("go")

    def go_on(self):
        if "question" in self.point or self.stop == ("click", "before"):
            yield self.is_asked
            self.answer()

    def is_asked(self):
        turn = f"SELECT delivery_id FROM turns_turn WHERE text LIKE '{self.name} %'"
        sent = f"SELECT id FROM outbox_message WHERE type = 'question' AND state = 'sent' AND delivery_id IN ({turn})"
        return self.service.rows(sent)

    def answer(self):
        if "retire buttons" in self.platform.talk_calls:
            self.platform.press(self.conversation, ("No", True), ("Yes", False), ("No", False))
        else:
            self.platform.write(self.conversation, "1")


def check_talk(platform, make_service):
    """One conversation for each side of each commit and call, all held there at once, so that one kill does for all."""
    points = {"merge": Burst, "take": Take, "click": Ask, "early question": Ask}
    kinds = {"fetch": Thread, "typing": Draft, "draft": Draft, "question": Ask, "retire buttons": Ask}
    points |= {call: kinds[call] for call in platform.talk_calls}
    cases = [kind(platform, point, when) for point, kind in points.items() for when in SIDES]
    cases += [Thread(platform, "stored thread", "after")] if "fetch" in points else []
    with Gate(platform) as gate:
        gate.stops = {case.conversation: case.stop for case in cases}
        config = CONFIG.replace("suite.agent", "talk.agent") + platform.config(gate.url, DELAY)
        service = make_service(config, send_timeout_seconds=9).start()
        platform.connect(service)
        for case in cases:
            case.service, case.gate = service, gate
        _side_by_side({case.name: case.prepare() for case in cases})
        fetches = [case for case in cases if case.point == "fetch"]
        for case in cases:
            case.trigger()
        _side_by_side({case.name: iter([case.is_at_its_point]) for case in cases if case not in fetches})
        for case in fetches:  # last, since a fetch that times out is never made again
            case.write("explain")
        until(lambda: all(case.is_at_its_point() for case in fetches), what="the fetches")

        service.kill()
        getattr(platform, "crash", lambda: None)()
        gate.open()
        (service.home / "killed").touch()
        for case in cases:
            case.signal("go")
        platform.connect(service.start())
        _side_by_side({case.name: _to_the_end(case) for case in cases})
        until(lambda: _is_settled(service), what="every delivery to settle")
        for case in cases:
            _check_what_is_seen(platform, case)


def _side_by_side(scripts):
    """Each script yields a condition to wait for before it goes on."""
    waits = dict.fromkeys(scripts, lambda: True)
    deadline = time.monotonic() + LONG / 2
    while waits := {
        name: now for name, wait in waits.items() if (now := next(scripts[name], None) if wait() else wait)
    }:
        assert time.monotonic() < deadline, f"gave up waiting for {list(waits)}"
        time.sleep(0.1)


def _to_the_end(case):
    yield from case.go_on()
    case.signal("finish")
    yield lambda: len(_ended(case)) >= len(case.endings)


def _ended(case):
    return (case.service.home / f"{case.name} ended").read_text().splitlines() if case.has("ended") else []


def _is_settled(service):
    time.sleep(0.2)
    return all(turn["delivery"]["state"] == "delivered" for turn in service.api("GET", "/turns").json()["items"])


def _check_what_is_seen(platform, case):
    assert _ended(case) == list(case.endings), f"{case}: what the agent did"
    shown = seen_once(platform, case.conversation, case)
    seen = ["Which?" if text.startswith("Which?") else text for text in shown]  # its choices may be numbered below
    assert seen == list(case.endings), f"{case}: a person sees {shown}"
    assert platform.reactions(case.conversation) == 0, f"{case}: a reaction was left"
    if "retire buttons" in platform.talk_calls:
        if platform.policy == "mark" and case.stop == ("question", "after"):
            platform.check_lost_copy(case.conversation)
        assert platform.buttons(case.conversation) == [], f"{case}: a button was left"
