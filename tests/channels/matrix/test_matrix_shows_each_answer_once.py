import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from outbox.base.http import open_session
from outbox.ids import new_id
from outbox.sending.calls import make_attempt
from outbox.transport import CANNOT_EDIT, Indicator, Outgoing
from tests.channels.contract.suite import paragraphs
from tests.harness.matrix_rig import Rig, error


@pytest.fixture
def rig(synapse, configure):
    with Rig(synapse, configure) as rig:
        rig.room, rig.channel = rig.person.room_with(rig.bot), rig.configure()
        yield rig


def with_session(call):
    async def run():
        async with open_session() as http:
            return await call(http)

    return asyncio.run(run())


def outgoing(rig, type="reply", text="hello", **fields):
    now = datetime.now(UTC)
    message = Outgoing(
        "a", new_id(), type, {"text": text}, 0, 1, True, "shop", rig.room, {}, "d", None, now, now, 0, False, "", None
    )
    return replace(message, **fields)


def send(rig, message):
    return with_session(lambda http: make_attempt(rig.channel, message, http, time.monotonic()))


def mark(message, receipt=None):
    return Indicator(message.type, message.key, receipt, message.first_tried_at)


def placeholder(rig):
    message = outgoing(rig, "progress", "Working")
    return mark(message, send(rig, message).receipt)


def seen(rig):
    return rig.person.sees(rig.room, rig.bot)


def test_a_long_answer_notifies_once_and_its_placeholder_goes_though_the_first_cleanups_fail(
    transactional_db, rig, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAVEN_RELIABILITY_HOME", str(tmp_path))
    rig.start(
        agent='kind = "python"\ntarget = "tests.channels.contract.suite.agent"',
        extra="placeholder_after_seconds = 0",
    )
    rig.fail("/redact/", error(502), times=2)
    rig.fail("part2", error(429, "M_LIMIT_EXCEEDED", retry_after_ms=100))
    rig.person.say(rig.room, "go 9000")
    rig.until(lambda: seen(rig) == ["Working on it…"] and rig.person.events(rig.room, rig.bot, "m.reaction"))
    (tmp_path / "go").touch()
    rig.settle()
    assert [text.strip() for text in seen(rig)] == paragraphs(9000)
    assert rig.person.notifications(rig.room) == (1, 0)
    assert not rig.faults
    assert not rig.person.events(rig.room, rig.bot, "m.reaction")


@pytest.mark.parametrize("applied", [True, False])
def test_a_repeat_shows_once_though_the_server_no_longer_knows_its_transaction(rig, applied):
    message = outgoing(rig)
    rig.fail("/send/", error(504), applied=applied)
    assert send(rig, message).outcome == "unknown"
    rig.bot = rig.bot.on_a_new_device()
    rig.channel = rig.configure()
    assert send(rig, replace(message, unknowns=1)).outcome == "sent"
    assert seen(rig) == ["hello"]


@pytest.mark.parametrize(("hours", "shown"), [(1, "hello"), (25, "(Possible repeat) hello")])
def test_a_repeat_that_cannot_look_is_marked_only_past_the_servers_memory(rig, hours, shown):
    rig.fail("/messages", error(403, "M_FORBIDDEN"))
    send(rig, outgoing(rig, unknowns=1, first_tried_at=datetime.now(UTC) - timedelta(hours=hours)))
    assert seen(rig) == [shown]


def test_an_answer_whose_placeholder_was_deleted_is_posted_anew(rig):
    edit = outgoing(rig, target=placeholder(rig))
    rig.fail("/send/", error(504), applied=True)
    assert send(rig, edit).outcome == "unknown"
    rig.person.redact(rig.room, edit.target.receipt)
    assert send(rig, replace(edit, unknowns=1)) == CANNOT_EDIT
    send(rig, replace(edit, target=None))
    assert seen(rig) == ["hello"]


@pytest.mark.parametrize("type", ["progress", "reaction"])
@pytest.mark.parametrize("applied", [True, False])
def test_a_mark_without_a_receipt_is_removed_without_being_shown_again(rig, type, applied):
    context = {"event": rig.person.say(rig.room, "go")}
    message = outgoing(rig, type, context=context)
    rig.fail("/send/", error(504), applied=applied)
    send(rig, message)
    assert send(rig, outgoing(rig, "cleanup", context=context, target=mark(message))).outcome == "sent"
    assert not seen(rig) + rig.person.events(rig.room, rig.bot, "m.reaction")
    assert sum("/send/" in path for path in rig.puts) == 1


def test_a_reaction_that_shows_already_counts_as_sent(rig):
    context = {"event": rig.person.say(rig.room, "go")}
    assert [send(rig, outgoing(rig, "reaction", context=context)).outcome for _ in range(2)] == ["sent", "sent"]


@pytest.mark.parametrize("text", ["😀" * 9000, "\x01" * 9000, '"<&' * 9000, "@room " * 4000], ids=range(4))
def test_the_fullest_chunk_fits_in_an_edit(rig, text):
    part = rig.channel.plan(text, ())[0]
    assert send(rig, outgoing(rig, part=part, target=placeholder(rig))).outcome == "sent"
    assert [shown.replace("\u2060", "") for shown in seen(rig)] == [part["text"]]


def test_markdown_is_shown_as_safe_html_and_pings_nobody(rig):
    text = f"**hi** @room {rig.person.id} <b>x</b> ![cat](https://example.org/c.png)"
    send(rig, outgoing(rig, text=text, target=placeholder(rig)))
    edit = rig.person.events(rig.room, rig.bot)[-1]["content"]
    html = f'<strong>hi</strong> @room {rig.person.id} &lt;b&gt;x&lt;/b&gt; <a href="https://example.org/c.png">cat</a>'
    assert edit["m.new_content"]["formatted_body"] == f"<p>{html}</p>"
    for content in (edit, edit["m.new_content"]):
        assert content["m.mentions"] == {}
        assert "@room" not in content["body"]


def test_refused_markup_goes_as_plain_text(rig):
    rig.fail("formatted_body", error(400, "M_BAD_JSON"))
    send(rig, outgoing(rig, text="**hi**"))
    assert seen(rig) == ["**hi**"]


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (error(401, "M_UNKNOWN_TOKEN"), "blocked"),
        (error(403, "M_CONSENT_NOT_GIVEN"), "blocked"),
        (error(404), "blocked"),
        (error(403, "M_FORBIDDEN"), "rejected"),
        (error(429, "M_LIMIT_EXCEEDED"), "retry"),
        (error(500, "M_UNKNOWN"), "unknown"),
        (error(200), "unknown"),
    ],
)
def test_each_error_has_its_outcome_after_one_call(rig, answer, outcome):
    rig.fail("/send/", answer)
    assert (send(rig, outgoing(rig)).outcome, len(rig.puts)) == (outcome, 1)


def test_once_synapse_throttles_us_indicators_leave_its_allowance_to_answers(rig):
    limit = {"messages_per_second": 1, "burst_count": 1}
    admin = rig.server.register("admin", admin=True)
    rig.server.call("POST", f"/_synapse/admin/v1/users/{rig.bot.id}/override_ratelimit", limit, admin.token)
    throttled = next(one for one in (send(rig, outgoing(rig)) for _ in range(50)) if one.outcome != "sent")
    assert (throttled.outcome, throttled.scope, throttled.retry_after > 0) == ("retry", "channel", True)
    assert send(rig, outgoing(rig, "progress")).code == "paced"


def test_a_configured_rate_is_kept(rig):
    rig.channel = rig.configure(extra="sends_per_second = 0.001")
    assert [send(rig, outgoing(rig)).outcome for _ in range(6)] == ["sent"] * 5 + ["retry"]


def test_a_place_that_is_gone_or_unreadable_is_rejected_and_never_widened(rig):
    gone = {"conversation": f"{rig.room}/${'a' * 43}"}
    for fields in (gone, {"conversation": "general"}, {"context": {"event": 7}}):
        assert send(rig, outgoing(rig, **fields)).outcome == "rejected"
    assert seen(rig) == []


def test_doctor_says_which_key_to_mend(rig):
    assert [finding.ok for finding in with_session(rig.channel.examine)] == [True]
    rig.fail("/whoami", error(404))
    assert "`homeserver`" in with_session(rig.channel.examine)[0].text
    rig.bot.call("POST", "logout", body={})
    (finding,) = with_session(rig.channel.examine)
    assert (finding.ok, finding.code, "`access_token`" in finding.text) == (False, "M_UNKNOWN_TOKEN", True)
