"""A paused channel sends nothing, so what it answers to a command must still be true when it is resumed."""

import pytest

from outbox.operations.deliveries import set_paused
from tests.harness.steps import complete
from turns.notices import Notices

NOTICES = Notices()


@pytest.mark.parametrize("command", ["/status", "/retry", "/resend"])
def test_how_things_stood_during_a_pause_is_not_told_after_it(chat, command):
    set_paused("shop", True)
    for text in ("work", command, command):
        chat.write(text)
    assert chat.shown() == []

    set_paused("shop", False)
    complete(*chat.claim(), "the answer")

    assert chat.shown() == [NOTICES.was_paused, "the answer"]
    assert chat.answer("/status") == NOTICES.status_completed


def test_nothing_to_stop_is_not_said_once_there_is_something(chat):
    set_paused("shop", True)
    chat.write("/stop")
    chat.write("work")
    set_paused("shop", False)

    assert chat.shown() == [NOTICES.was_paused]


def test_a_command_still_acts_and_says_what_it_did_but_not_what_was_left(chat):
    set_paused("shop", True)
    chat.write("work")
    chat.write("other work", sender="ben")
    chat.write("/stop")
    set_paused("shop", False)

    assert [run.text for run in chat.claim()] == ["other work"]
    (said,) = (text for text in chat.shown() if NOTICES.cancelled in text)
    assert "still running" not in said
