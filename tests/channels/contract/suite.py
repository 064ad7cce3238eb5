"""The contract that every kind of channel keeps: kill the worker around any call, and a person sees the whole answer.

A kind's test gives `check_contract` a platform with:

    url                           where the platform listens
    policy                        its `after_unknown`
    chunk_length                  how many ASCII characters of answer make one chunk, and two of which do not fit in one
    calls                         the calls of a turn: some of "reaction", "placeholder", "chunk 1", "chunk 2",
                                  "chunk 3", "remove reaction"
    silent_calls                  those that only a turn ending in silence makes, such as "remove placeholder"
    config(url)                   the table [channels.shop], for the agent `assistant`, calling the platform at `url`
    connect(service)              called once the service runs; returns when a message would be heard
    new_conversation()            an id of the platform's own
    write(conversation, text)     a person writes, addressing the bot
    classify(method, path, body)  (conversation, call) for one of `calls`, else None. `call_with` helps
    shown(conversation)           the text of each of the bot's messages that a person sees now, from the top
    reactions(conversation)       how many reactions of the bot's a person sees now
    crash()                       optional: kill and restart whatever else makes the calls
"""

import os
import re
import signal
import time
from pathlib import Path

from tests.channels.contract.gate import Gate
from tests.harness.service import TOKEN
from tests.harness.waiting import until

REPEAT = "(Possible repeat)"
CONFIG = f"""
[agents.assistant]
kind = "python"
target = "tests.channels.contract.suite.agent"
replay_safe = true

[clients.test]
token = "{TOKEN}"
channels = ["shop"]
"""


def agent(run):
    """`NAME LENGTH`: wait for the file NAME, then answer three paragraphs of that length, or nothing if it is 0."""
    name, length = run.text.split()
    until(Path(os.environ["RAVEN_RELIABILITY_HOME"], name).exists, 240)
    return "\n\n".join(paragraphs(int(length)))


def paragraphs(length):
    return [f"part{number} {'word ' * (length // 5 - 3)}end" for number in (1, 2, 3)] if length else []


def call_with(text):
    """Which call carries this text of the bot's: a chunk, a draft, a question, or else the placeholder."""
    if "half" in text or "Which?" in text:
        return "draft" if "half" in text else "question"
    return f"chunk {found[1]}" if (found := re.search(r"part(\d)", text)) else "placeholder"


def check_contract(platform, make_service):
    """One conversation for each side of each call, all held there at once, so that one kill does for all."""
    cases = [(call, when, platform.chunk_length) for call in platform.calls for when in ("before", "after")]
    cases += [(call, when, 0) for call in platform.calls if call == "placeholder" for when in ("before", "after")]
    cases += [(call, when, 0) for call in platform.silent_calls for when in ("before", "after")]
    with Gate(platform) as gate:
        conversations = {platform.new_conversation(): case for case in cases}
        gate.stops = {conversation: case[:2] for conversation, case in conversations.items()}
        service = make_service(CONFIG + platform.config(gate.url), send_timeout_seconds=6).start()
        platform.connect(service)
        for number, (conversation, (_, _, length)) in enumerate(conversations.items()):
            platform.write(conversation, f"go{number} {length}")

        def all_are_held():
            marks = {"reaction", "placeholder"} & set(platform.calls)
            for number, conversation in enumerate(conversations):
                if conversation not in gate.held and marks <= set(gate.calls[conversation]):
                    (service.home / f"go{number}").touch()
            return gate.held == set(conversations)

        until(all_are_held, 180, "each conversation to reach its call")
        os.kill(*service.pids("workers"), signal.SIGKILL)
        getattr(platform, "crash", lambda: None)()
        gate.open()
        for number in range(len(conversations)):
            (service.home / f"go{number}").touch()

        def all_are_delivered():
            time.sleep(0.2)
            states = [turn["delivery"]["state"] for turn in service.api("GET", "/turns").json()["items"]]
            return states == ["delivered"] * len(conversations)

        until(all_are_delivered, 180, "every delivery to settle")
        for conversation, case in conversations.items():
            _check_what_is_seen(platform, conversation, case)


def seen_once(platform, conversation, case):
    """What is shown, without the marked repeats that the platform's policy allows."""
    seen = []
    for text in platform.shown(conversation):
        marked, text = text.startswith(REPEAT), text.removeprefix(REPEAT).strip()
        assert not marked or platform.policy == "mark", f"{case}: a needless mark"
        if not (marked and seen[-1:] == [text]):
            seen.append(text)
    return seen


def _check_what_is_seen(platform, conversation, case):
    seen = seen_once(platform, conversation, case)
    assert " ".join(seen).split() == " ".join(paragraphs(case[2])).split(), f"{case}: {[text[:20] for text in seen]}"
    assert platform.reactions(conversation) == 0, f"{case}: a reaction was left"
