"""What a channel could not read, or read in a forward, is dealt with honestly by the inbox."""

import pytest

from raven_reliability.channels.slack.api import Bot
from raven_reliability.channels.slack.events import Reader as SlackReader
from raven_reliability.channels.telegram.api import Account
from raven_reliability.channels.telegram.updates import Reader as TelegramReader
from tests.harness.steps import claim, deliver
from turns.intake.accepting import accept
from turns.runners.base import Question
from turns.runs.results import finish

pytestmark = pytest.mark.django_db


def slack(number, text, forward=False, **fields):
    words = {"attachments": [{"is_share": True, "text": text}]} if forward else {"text": text}
    words["user_profile"] = {"display_name": "Ben"}  # or its run would wait for the name
    reader = SlackReader("shop", Bot("UBOT"), lambda *_: True)
    reader.add(
        {"type": "message", "user": "U1", "channel": "D1", "ts": f"{number}.0"} | words | fields, "T", delayed=False
    )
    return reader.messages[0]


def telegram(number, text, forward=False, **fields):
    message = {"message_id": number, "chat": {"id": 7}, "from": {"id": 7}, "text": text} | fields
    message |= {"forward_origin": {"sender_user_name": "Ada"}} if forward else {}
    return TelegramReader("shop", Account(42, "bot", True), lambda *_: True).read({"message": message}, False)


@pytest.mark.parametrize("write", [slack, telegram])
def test_a_forwarded_yes_answers_no_question(write):
    accept([write(1, "pay the bill")])
    finish([(claim()[0].lease_id, Question("May I?"))])
    deliver()
    verdicts = accept([write(2, "yes", forward=True), write(3, "no")])
    assert [verdict.turn.reason for verdict in verdicts] == ["", "answer"]


@pytest.mark.parametrize("write", [slack, telegram])
def test_the_sender_is_told_when_only_part_of_a_message_could_be_read(write):
    accept([write(1, "look", files=[7], entities=[7])])
    assert deliver() == [("notice", "I could read only part of your message.")]
    assert claim()[0].text.startswith("look")
