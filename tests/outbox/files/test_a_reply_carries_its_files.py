import base64

import pytest

from outbox.base.content import tail
from outbox.base.inlined import images_in, without_images
from outbox.ids import new_id
from outbox.models import DeliveryRecord, StoredFile
from outbox.operations.deliveries import redeliver
from outbox.sending import uploads
from outbox.sending.attempts import start_attempts
from outbox.sending.calls import MarkedOutcome
from outbox.sending.outcomes import record_outcomes
from outbox.sending.payload import payload_data
from outbox.sending.resending import MAX_COUNTED_RESENDS
from outbox.transport import Step
from tests.conftest import DEFAULT_CONFIG
from tests.factories import TurnFactory
from tests.harness.files import content, store
from tests.harness.steps import claim, complete, fresh, report, sends
from tests.outbox.moves import lapse, one_send
from turns.runners.base import Question, Reply
from turns.runners.verbs import Draft
from turns.runs.results import finish

PNG = b"\x89PNG" + bytes(range(256)) * 200
DATA_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def made(name, data=b"bytes"):
    return {"id": store(data, name, uploader="agent assistant")["id"]}


def end(chat, ending):
    chat.write("hello")
    (run,) = chat.claim()
    chat.clock.advance(2)
    chat.shown()
    finish([(run.lease_id, ending)])


def test_files_follow_their_text_and_come_before_a_question(chat):
    end(chat, Reply("Here.", [made("a.txt"), made("b.txt")]))
    assert chat.shown() == ["Here.", "a.txt", "b.txt"]
    end(chat, Question("This one?", [made("c.txt")], choices=["Yes"]))
    assert (chat.shown()[3:], len(chat.buttons)) == (["c.txt", "This one?"], 1)


def test_a_file_alone_leaves_no_placeholder(chat):
    end(chat, Reply("", [made("a.txt")]))
    assert (chat.shown(), chat.reactions) == (["a.txt"], set())


def test_a_file_that_the_platform_refuses_is_named_and_the_rest_goes(chat):
    end(chat, Reply("", [made("big.zip"), made("b.txt")]))
    report(one_send(), "rejected", code="too_large")
    assert chat.shown() == ["I could not send the file big.zip (too_large).", "b.txt"]
    assert DeliveryRecord.objects.get().state == "delivered"


def test_an_upload_goes_on_from_its_last_stored_step(chat):
    end(chat, Reply("", [made("a.txt")]))
    record_outcomes([(one_send().attempt_id, Step(done={"file": "F1"}))])
    report(one_send(), "unknown")
    chat.clock.advance(60)
    again = one_send()
    assert (again.step, again.maybe_sent) == ({"file": "F1"}, True)


def test_an_upload_keeps_its_attempt_while_its_worker_lives_and_is_stopped_once_it_has_lapsed(chat, clock):
    end(chat, Reply("", [made("a.txt")]))
    ids = [one_send().attempt_id]
    for _ in range(5):
        clock.advance(10)
        assert (uploads.renew(ids, clock.now(), 17), lapse()) == ([], [])
    clock.advance(18)
    lapse()
    assert uploads.renew(ids, clock.now(), 17) == ids


def test_an_agent_cannot_send_a_file_of_another_conversation(chat):
    theirs = store(b"secret", "secret.txt")
    TurnFactory(conversation="theirs", attachments=[theirs])
    complete(*chat.claim())
    end(chat, Reply("Here.", [{"id": theirs["id"]}]))
    assert chat.shown() == ["Here.\n\nI could not send the file file (gone)."]


def test_an_adapter_gets_each_file_by_itself_with_time_to_send_it(db, pull):
    file = store(bytes(1_000_000), "a.pdf")
    TurnFactory(attachments=[{"id": file["id"]}])
    (run,) = claim()
    finish([(run.lease_id, Reply("Back.", run.attachments))])
    report(text := one_send())
    upload = one_send()
    assert (run.attachments, payload_data(text)["attachments"], payload_data(upload)["attachments"]) == (
        [file],
        [],
        [file],
    )
    assert (file["type"], upload.final, *start_attempts([upload.attempt_id])) == ("application/pdf", True, 80)


@pytest.mark.parametrize(("written", "left"), [("Look: ![a chart]({})", "Look: a chart"), ("{}", "")])
def test_an_inlined_image_becomes_a_file_and_never_shows_in_a_draft(db, written, left):
    turn = TurnFactory()
    complete(*claim(), written.format(DATA_URL))
    data = payload_data(one_send())
    assert (data["text"], [content(file) for file in data["attachments"]]) == (left, [PNG])
    assert fresh(turn).reply == (left or "[Attachment: file.png image/png]")
    assert Draft(text=written.format(DATA_URL)[:5000]).text == left


@pytest.mark.parametrize(
    "written", ["```html\n<img src='{}'>\n```", "Use `{}` here.", "It begins data:image/png;base64, so"]
)
def test_a_data_url_in_code_stays_text(db, written):
    TurnFactory()
    complete(*claim(), text := written.format("data:image/png;base64,AAAA"))
    assert one_send().part == {"text": text, "attachments": []}


def test_with_a_full_store_the_text_still_goes(db, configure):
    configure(f"{DEFAULT_CONFIG}[files]\nmax_store_mib = 0")
    TurnFactory()
    complete(*claim(), f"Look: {DATA_URL}")
    assert [message.part["text"] for message in sends()] == ["Look:\n\nI could not send the file image (store_full)."]


@pytest.mark.parametrize("kind", ["db", "chat"], ids=["webhook", "chat"])
def test_a_long_reply_with_an_image_is_committed(db, clock, request, monkeypatch, kind):
    request.getfixturevalue(kind)
    ids = iter([new_id() for _ in range(5)])  # each replay of the commit takes one
    monkeypatch.setattr("outbox.files.uses.new_id", lambda: next(ids))
    turn = TurnFactory()
    clock.advance(1)
    complete(*claim(), "word " * 20_000 + DATA_URL)
    assert (fresh(turn).state, StoredFile.objects.get().size) == ("completed", len(PNG))


@pytest.mark.parametrize(
    ("written", "left"),
    [
        (f"Done ~~~ see {DATA_URL}", "Done ~~~ see"),
        (f"Open code with ```. {DATA_URL}...", "Open code with ```. ..."),
        (f"```\ncode\n```\n{DATA_URL}", "```\ncode\n```"),
        (DATA_URL.replace(";", ";charset=utf-8;"), ""),
        (f"![a](data:image/png;base64,{base64.encodebytes(PNG).decode()})", "a"),
        (f"data:image/png;base64,{base64.encodebytes(PNG).decode()}Bye", "Bye"),
    ],
    ids=["stray tildes", "stray fence", "after code", "parameter", "wrapped link", "wrapped"],
)
def test_an_image_is_found_however_it_is_written(written, left):
    assert ([image.data for image in images_in(written)], without_images(written).strip()) == ([PNG], left)


@pytest.mark.parametrize(
    "written",
    [
        "Such a URL begins data:image/png;base64,iVBORw0KGgo and goes on.",
        f"Write ![logo]({DATA_URL[:150]}...) in the page.",
        "Write ![logo](data:image/png;base64,DATA) in the page.",
    ],
    ids=["beginning", "shortened", "stand-in"],
)
def test_words_about_a_data_url_stay_as_they_are(written):
    assert (images_in(written), without_images(written)) == ([], written)


def test_a_draft_that_was_cut_inside_an_image_shows_none_of_it():
    assert Draft(text=tail(f"![a]({DATA_URL}) Next", 32_000)).text == "… Next"


def test_an_image_for_which_a_reply_has_no_room_is_named(db):
    TurnFactory()
    finish([(claim()[0].lease_id, Reply(DATA_URL, [{"url": "https://example.org/a"}] * 64))])
    assert one_send().part["text"] == "I could not send the file image (too_many)."


def test_a_file_that_was_refused_only_as_everything_was_can_be_sent_again(chat):
    end(chat, Reply("", [made("a.txt")]))
    for _ in ("the file", "its notice"):
        report(one_send(), "rejected", code="bot_blocked")
    assert chat.shown() == []
    redeliver(DeliveryRecord.objects.get().id)
    assert chat.shown() == ["a.txt"]


def test_a_file_that_always_times_out_does_not_take_its_question_with_it(chat):
    end(chat, Question("This one?", [made("a.txt")]))
    for _ in range(MAX_COUNTED_RESENDS):
        record_outcomes([(one_send().attempt_id, MarkedOutcome(outcome="unknown", code="timeout"))])
        chat.clock.advance(200)
    assert chat.shown() == ["I could not send the file a.txt (outcome_unknown).", "This one?"]
