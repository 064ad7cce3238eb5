"""Files in and out, with a worker in this process."""

import os

import pytest

from outbox.models import Attempt
from tests.fakes.telegram import PERSON, Refused
from tests.harness.files import content
from tests.harness.steps import claim
from turns.models import Turn

DATA = os.urandom(600_000)
AT_ONCE = "merge_within_seconds = 0"


def test_each_kind_of_file_comes_back_unaltered_in_its_topic(telegram, start):
    run_until = start(extra=AT_ONCE)
    kinds = {
        "photo.jpg": {"photo": [telegram.file(b"small"), telegram.file(DATA)]},
        "voice.ogg": {"voice": telegram.file(DATA)},
        "video.mp4": {"video": telegram.file(DATA)},
        "Bericht für 报告.pdf": {"document": telegram.file(DATA, file_name="../../Bericht für 报告.pdf")},
    }
    for chat, fields in enumerate(kinds.values(), 100):
        telegram.write(chat, is_topic_message=True, message_thread_id=5, **fields)
    for chat, name in enumerate(kinds, 100):
        assert run_until(lambda chat=chat: telegram.shown_files(chat)) == [(name, DATA, "")]
        assert telegram.sent[chat][0]["message_thread_id"] == 5
    assert telegram.token not in str(list(Turn.objects.values()))


def test_a_replied_to_file_is_fetched_although_a_try_is_cut_short(telegram, start):
    run_until, telegram.host.faults = start('kind = "pull"', extra=AT_ONCE), ["short"]
    telegram.write(PERSON, "What is it?", reply_to_message={"from": {"id": 8}, "photo": [telegram.file(DATA)]})
    (run,) = run_until(claim)
    assert content(run.messages[0]["quotes"][0]["attachments"][0]) == DATA


def test_a_file_over_telegrams_limit_is_named_to_the_sender_and_the_agent(telegram, start):
    run_until = start('kind = "pull"', extra=AT_ONCE)
    telegram.write(PERSON, caption="Look", document=telegram.file(bytes(20 * 2**20 + 1), file_name="big.zip"))
    (run,) = run_until(claim)
    assert (run.text, run.messages[0]["attachments"][0]["missing"]) == ("Look", "over_20_mb")
    assert run_until(telegram.shown) == ["I could not get the file big.zip (over_20_mb)."]


@pytest.mark.parametrize(("data", "code"), [(b"", "empty"), (b"long", "too_large"), (b"a", "no_rights")])
def test_a_file_that_telegram_refuses_is_named_and_holds_nothing(telegram, start, data, code):
    run_until, telegram.largest_upload = start(extra=AT_ONCE), 3
    if code == "no_rights":
        telegram.faults["sendDocument"] = [Refused(400, "Bad Request: not enough rights to send documents")]
    telegram.write(PERSON, document=telegram.file(data, file_name="a.txt"))
    assert run_until(telegram.shown) == [f"I could not send the file a.txt ({code})."]
    assert not Attempt.objects.filter(outcome="blocked").exists()
