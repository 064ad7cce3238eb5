import asyncio
import json
from contextlib import ExitStack

import pytest
from django.conf import settings
from django.db import OperationalError

from outbox.base.http import open_session
from outbox.models import Channel, DeliveryRecord, Message
from raven_reliability.worker.loop import Loop
from tests.fakes.slack import BOT, FakeSlack, callback, signed
from tests.harness.waiting import until
from turns.models import Turn

MENTION = f"<@{BOT}>"
LEFT_OUT = "[Part of this message could not be read.]"


@pytest.fixture
def slack(transactional_db, configure):
    with FakeSlack() as slack:
        configure(f'agents.assistant.kind = "echo"\n{slack.config()}')
        yield slack


@pytest.fixture
def hook(client):
    def post(payload, **signing):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return client.post("/hooks/shop", body, "application/json", headers=signed(body, **signing))

    return post


@pytest.fixture
def start(slack, configure):
    """Start a worker in place of the last one, and return a way to turn its loop until a condition holds."""
    with ExitStack() as stack:

        def start(**options):
            stack.close()
            configure(f'agents.assistant.kind = "echo"\n{slack.config(**options)}')
            loop = Loop()
            stack.callback(loop.drain, 0)
            return lambda condition: until(lambda: (loop.step(0.01), condition())[1])

        yield start


def texts():
    return list(Turn.objects.order_by("accepted_at", "number").values_list("text", flat=True))


@pytest.mark.parametrize("signing", [{"secret": "another"}, {"age": 400}, {"age": -400}])
def test_a_bad_signature_or_a_stale_timestamp_stores_nothing(slack, hook, signing):
    assert hook(callback(slack.store("D1", "hello")), **signing).status_code == 401
    assert not texts()


def test_the_handshake_is_answered(slack, hook):
    assert hook({"type": "url_verification", "challenge": "abc"}).json() == {"challenge": "abc"}


@pytest.mark.parametrize("types", [("message", "app_mention"), ("app_mention", "message")])
def test_two_events_for_one_message_make_one_turn(slack, hook, types):
    event = slack.store("C1", f"{MENTION} a &lt; b &amp;amp; <https://x.example|this>")
    assert [hook(callback(event | {"type": type})).status_code for type in types] == [200, 200]
    assert texts() == ["a < b &amp; this (https://x.example)"]


@pytest.mark.parametrize(
    "fields",
    [{"bot_id": "B2"}, {"user": BOT}, {"user": "USTRANGER"}, {"subtype": "channel_join"}, {"text": "<@U2> hello"}],
)
def test_bots_strangers_and_talk_among_people_are_ignored(slack, hook, fields):
    assert hook(callback(slack.store("C1", f"{MENTION} hello") | fields)).status_code == 200
    assert not texts()


def test_a_dm_is_one_conversation_and_a_command_in_a_thread_needs_no_mention(slack, hook):
    root = slack.store("C1", f"{MENTION} work")
    for event in [
        slack.store("D1", "a"),
        slack.store("D1", "b"),
        root,
        slack.store("C1", "!stop", thread_ts=root["ts"]),
    ]:
        hook(callback(event))
    assert Turn.objects.values("conversation").distinct().count() == 2
    assert Turn.objects.get(text="work").state == "cancelled"


def test_files_arrive_as_references(slack, hook):
    files = [{"url_private": "https://files.example/a", "name": "a.png", "mimetype": "image/png"}, {"id": "F2"}]
    hook(callback(slack.store("D1", "", subtype="file_share", files=files)))
    assert [file["url"] for file in Turn.objects.get().attachments] == ["https://files.example/a", "slack-file:F2"]


def forward(text="", **fields):
    link = "https://team.example/archives/C2/p1"
    return {"is_share": True, "is_msg_unfurl": True, "author_name": "Ada", "from_url": link, "text": text} | fields


def rich_text(*elements):
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": list(elements)}]}


def test_a_forward_reaches_the_agent_quoted_and_with_its_files(slack, hook):
    shared = forward("disk &gt; 90%\non db1", files=[{"url_private": "https://files.example/a"}])
    preview = {"from_url": "https://x.example", "title": "A page", "text": "Its summary"}
    hook(callback(slack.store("C1", f"{MENTION} deal with this", attachments=[shared, preview])))
    turn = Turn.objects.get()
    (quote,) = turn.said["quotes"]
    assert (turn.text, quote["kind"], quote["sender_name"]) == ("deal with this", "forward", "Ada")
    assert (quote["text"], quote["attachments"]) == ("disk > 90%\non db1", [{"url": "https://files.example/a"}])


def test_a_forward_whose_words_are_in_its_blocks_or_attachments_is_read(slack, hook):
    blocks = [rich_text({"type": "text", "text": "ask "}, {"type": "user", "user_id": "U2"})]
    alert = {"title": "Down", "fields": [{"title": "Host", "value": "db1"}]}
    shared = forward(message_blocks=[{"message": {"blocks": blocks}}], attachments=[alert])
    hook(callback(slack.store("D1", "", attachments=[shared])))
    assert Turn.objects.get().said["quotes"][0]["text"] == "ask @U2\n\n[Attached]\n> Down\n> Host: db1"


@pytest.mark.parametrize("where", ["attachments", "blocks"])
def test_a_pasted_table_reaches_the_agent(slack, hook, where):
    link = rich_text({"type": "link", "url": "https://x.example", "text": "tea"})
    rows = [[{"type": "raw_text", "text": "item"}, None], [link, {"type": "raw_number", "value": 12}]]
    table, typed = {"type": "table", "rows": rows}, rich_text({"type": "text", "text": "sum"})
    pasted = {"blocks": [typed], "attachments": [{"id": 1, "fallback": "[no preview available]", "blocks": [table]}]}
    hook(callback(slack.store("D1", "sum", **(pasted if where == "attachments" else {"blocks": [typed, table]}))))
    assert texts() == ["sum\n\n| item |  |\n| tea (https://x.example) | 12 |"]


def test_a_forward_is_no_command_and_no_mention(slack, hook):
    hook(callback(slack.store("D1", "work")))
    hook(callback(slack.store("D1", "", attachments=[forward("/stop")])))
    hook(callback(slack.store("C1", "", attachments=[forward(f"{MENTION} hello")])))
    assert texts() == ["work", ""]
    assert set(Turn.objects.values_list("state", flat=True)) == {"accepted"}


@pytest.mark.parametrize(
    "rest",
    [
        {"attachments": [{"blocks": [{"type": "hologram"}]}]},
        {"attachments": [forward()]},
        {"attachments": [forward("a")] * 65},
        {"attachments": [forward("a" * 600_000)] * 2},
        {"files": [{"url_private": "https://files.example/" + "x" * 3000}]},
        {"files": [{"id": f"F{number}"} for number in range(65)]},
    ],
    ids=range(6),
)
def test_the_agent_is_told_when_only_part_of_a_message_can_be_read(slack, hook, rest):
    hook(callback(slack.store("D1", "look", **rest)))
    assert texts() == [f"look\n\n{LEFT_OUT}"]


@pytest.mark.parametrize(
    "content",
    [{"text": ""}, {"text": [1]}, {"text": MENTION, "blocks": [{"type": "hologram"}]}, {"text": "é" * 600_000}],
    ids=["empty", "malformed", "unknown", "oversized"],
)
def test_content_that_cannot_be_read_gets_a_notice(slack, hook, content):
    assert hook(callback(slack.store("D1", "") | content)).status_code == 200
    assert [turn.phase != "handled" for turn in Turn.objects.all()] == [False]
    assert Message.objects.get().part["text"].startswith("I cannot read this kind of message.")


def test_an_unreadable_event_is_counted_and_blocks_nothing(slack, hook):
    good = slack.store("D1", "hello")
    bad = [b"{", b"[]", callback(None), *(callback(good | odd) for odd in ({"ts": 1.5}, {"channel": 3}))]
    assert {hook(payload).status_code for payload in [callback(good), *bad]} == {200}
    assert (texts(), Channel.objects.get().skipped_events) == (["hello"], len(bad))


def test_while_slack_cannot_say_who_we_are_only_a_possible_mention_is_put_off(slack, hook):
    slack.down()
    assert hook(callback(slack.store("D1", "hello"))).status_code == 200
    assert hook(callback(slack.store("C1", f"{MENTION} hello"))).status_code == 503


def test_a_socket_keeps_order_and_acknowledges_only_what_is_stored(slack, start):
    run_until = start(socket=True)
    run_until(lambda: slack.sockets)
    slack.call(slack.sockets[-1].send_str("{"))
    envelopes = [slack.push(slack.store("D1", str(number))) for number in range(5)]

    def all_are_acknowledged():
        acks = slack.acks[:]
        assert len(acks) <= len(texts())
        return acks == envelopes

    run_until(all_are_acknowledged)
    assert (texts(), Channel.objects.get().skipped_events) == (list("01234"), 1)


def test_a_worker_without_its_database_closes_its_socket_until_that_is_back(slack, start, settings, monkeypatch):
    def cut_off():
        raise OperationalError

    run_until = start(socket=True)
    run_until(lambda: slack.sockets)
    with monkeypatch.context() as outage:
        outage.setattr("outbox.db.clock.now", cut_off)
        lease, settings.LEASE_SECONDS = settings.LEASE_SECONDS, 0.2
        run_until(lambda: slack.sockets[0].closed)
        settings.LEASE_SECONDS = lease
    run_until(lambda: len(slack.sockets) == 2)
    slack.push(slack.store("D1", "hello"))
    run_until(lambda: texts() == ["hello"])


def test_a_socket_that_has_gone_silent_is_replaced(slack, start, monkeypatch):
    monkeypatch.setattr("raven_reliability.channels.slack.socket_mode.PING_AFTER_SECONDS", 0.1)
    slack.answers_pings = False
    start(socket=True)(lambda: len(slack.sockets) > 1)


def test_a_socket_takes_an_envelope_of_any_size(slack, start):
    run_until = start(socket=True)
    run_until(lambda: slack.sockets)
    event = slack.store("D1", "") | {"text": "a" * 5_000_000}
    envelope = slack.push(event)
    run_until(lambda: slack.acks == [envelope])
    run_until(lambda: slack.shown("D1") == ["I cannot read this kind of message. Please send it as text."])


def test_a_gap_in_the_socket_is_caught_up_before_newer_events(slack, start):
    run_until = start(socket=True)
    run_until(lambda: slack.sockets)
    slack.push(root := slack.store("C1", f"{MENTION} first"))
    run_until(lambda: slack.acks)
    slack.store("C1", f"{MENTION} missed", thread_ts=root["ts"])
    slack.store("C1", f"{MENTION} missed elsewhere")
    slack.call(slack.sockets[-1].close())
    run_until(lambda: len(slack.sockets) == 2)
    slack.push(slack.store("C1", f"{MENTION} live", thread_ts=root["ts"]))
    run_until(lambda: len(texts()) == 4)
    assert [text for text in texts() if text != "missed elsewhere"] == ["first", "missed", "live"]


def test_downtime_is_caught_up_behind_a_live_event_and_old_history_is_not(slack, hook, start):
    slack.store("D1", "before our time")
    run_until = start()
    hook(callback(slack.store("D1", "first")))
    run_until(lambda: DeliveryRecord.objects.get().state == "delivered" and Channel.objects.get().cursor)
    slack.store("D1", "missed")
    hook(callback(slack.store("D1", "live")))
    slack.faults["conversations.history"] = ["internal_error"]
    start()(lambda: "missed" in texts())
    assert texts() == ["first", "live", "missed"]


def test_downtime_is_caught_up_where_retention_has_erased_the_context(slack, hook, start):
    hook(callback(slack.store("D1", "direct")))
    hook(callback(root := slack.store("C1", f"{MENTION} first")))
    start()(lambda: Channel.objects.get().cursor and not DeliveryRecord.objects.exclude(state="delivered"))
    DeliveryRecord.objects.update(context={})
    slack.store("D1", "missed directly")
    slack.store("C1", f"{MENTION} missed in the thread", thread_ts=root["ts"])
    start()(lambda: len(texts()) == 4)
    assert sorted(texts()) == ["direct", "first", "missed directly", "missed in the thread"]


def test_follow_ups_are_caught_up_but_not_what_was_said_before_asking_or_to_others(slack, hook, start):
    hook(callback(root := slack.store("C1", f"{MENTION} first")))
    start()(lambda: Channel.objects.get().cursor)
    slack.store("C1", "missed", thread_ts=root["ts"])
    slack.store("C1", "<@UBOB> look", thread_ts=root["ts"])
    other = slack.store("C1", "lunch?", user="UBOB")
    early = slack.store("C1", "not for the bot", thread_ts=other["ts"])
    hook(callback(slack.store("C1", f"{MENTION} second", thread_ts=other["ts"])))
    hook(callback(early))  # Slack repeats it late
    slack.store("C1", "also missed", thread_ts=other["ts"])
    start()(lambda: {"missed", "also missed"} <= set(texts()))
    assert sorted(texts()) == ["also missed", "first", "missed", "second"]


def test_an_upgrade_runs_no_remark_that_the_earlier_version_passed_over(slack, hook, start):
    hook(callback(root := slack.store("C1", f"{MENTION} first")))
    old = slack.store("C1", "passed over", thread_ts=root["ts"])
    Channel.objects.update(cursor={"bot": BOT, "heard_until": float(old["ts"])})
    for text in ("missed", "missed again"):
        slack.store("C1", text, thread_ts=root["ts"])
        start()(lambda text=text: text in texts())
    assert texts() == ["first", "missed", "missed again"]


def test_a_refused_token_makes_the_channel_unhealthy_until_it_is_taken(slack, start):
    slack.faults["apps.connections.open"] = ["invalid_auth"]
    run_until = start(socket=True)
    run_until(lambda: Channel.objects.filter(deaf_code="bad_app_token").exists())
    run_until(lambda: slack.sockets and not Channel.objects.get().deaf_code)


@pytest.mark.parametrize("scope", ["reactions:write", "users:read", "files:read", "files:write"])
def test_doctor_names_a_missing_scope_and_a_refused_token(slack, scope):
    async def faults():
        async with open_session() as http:
            return [finding.text for finding in await settings.CHANNELS["shop"].examine(http) if not finding.ok]

    assert asyncio.run(faults()) == []
    slack.scopes.remove(scope)
    assert [scope in text and "reinstall" in text for text in asyncio.run(faults())] == [True]
    slack.faults["auth.test"] = ["token_revoked"]
    assert ["token_revoked" in text for text in asyncio.run(faults())] == [True]
