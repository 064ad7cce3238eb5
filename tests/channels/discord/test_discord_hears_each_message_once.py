"""Through dropped sockets, restarts and lost sessions."""

import time

import pytest
from aiohttp import web

from outbox.base.backoff import Backoff
from outbox.models import Channel, DeliveryRecord
from raven_reliability.channels.discord import catching_up, listening
from raven_reliability.channels.discord import cursor as cursors
from raven_reliability.worker import admitting, listeners
from tests.channels.discord.server import MENTION, cursor, texts
from tests.fakes.discord_world import ALERTS, BEN, BOT, STRANGER
from tests.fakes.server import FakeServer
from tests.harness.waiting import free_port
from turns.models import Turn
from turns.runners.base import Question
from turns.runs.results import finish


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(listeners, "BETWEEN_TRIES", Backoff(0.01, 0.05))
    monkeypatch.setattr(catching_up, "BETWEEN_ROUNDS", Backoff(0.01, 0.05))


def deaf_code():
    return Channel.objects.get().deaf_code


def lose_the_session(chat):
    chat.stop()
    chat.gateway.sessions.clear()


def test_a_restart_resumes_the_session_and_hears_what_was_said_meanwhile_in_order(chat):
    chat.say("one", direct := chat.direct())
    chat.stop()
    for text in ("two", "three", "four"):
        chat.write(direct, text)
    chat.start().hear()
    assert (texts(), chat.gateway.identifies, chat.called("history")) == (["one", "two", "three", "four"], 1, [])


@pytest.mark.parametrize("trouble", ["close", "reconnect", "resumable", "no acknowledgement"])
def test_a_broken_connection_is_resumed(server, trouble):
    gateway = server.gateway
    gateway.heartbeat_seconds = 0.2
    server.start().hear()
    gateway.heartbeat_seconds = 41.25
    if trouble == "no acknowledgement":
        gateway.answers_heartbeats = False
    else:
        server.call(gateway.close() if trouble == "close" else gateway.send(7 if trouble == "reconnect" else 9, True))
    server.write(server.direct(), "hello")
    server.run_until(lambda: gateway.resumes)
    server.hear()
    assert (texts(), gateway.identifies, deaf_code()) == (["hello"], 1, "")


def test_a_resume_address_that_is_gone_gives_way_to_the_usual_one(server):
    server.gateway.resume_url = f"ws://127.0.0.1:{free_port()}/gateway"
    server.start().hear()
    server.stop()
    server.start().say()
    assert (texts(), server.gateway.identifies) == (["hello"], 1)


def test_a_resume_address_that_hangs_up_before_its_hello_gives_way_too(server):
    class HangsUp(FakeServer):
        async def handle(self, request):
            await (socket := web.WebSocketResponse()).prepare(request)
            await socket.close(code=1001)
            return socket

    with HangsUp() as retired:
        server.gateway.resume_url = f"ws://127.0.0.1:{retired.port}/gateway"
        server.start().hear()
        server.stop()
        server.start().run_until(lambda: server.gateway.resumes or deaf_code())
        assert (server.gateway.resumes, server.gateway.identifies) == (1, 1)


@pytest.mark.parametrize("faults", [[4007], [4009], [4000] * 5, ["silence", *[4000] * 4]], ids=str)
def test_a_session_that_cannot_be_resumed_is_given_up(chat, faults, monkeypatch):
    monkeypatch.setattr(listening, "ANSWER_SECONDS", 2)
    chat.stop()
    chat.gateway.faults = list(faults)
    chat.write(chat.direct(), "hello")
    chat.start().hear()
    assert (texts(), chat.gateway.resumes, chat.gateway.identifies) == (["hello"], len(faults), 2)


def test_without_a_session_history_brings_direct_messages_mentions_and_follow_ups(chat):
    chat.say(f"{MENTION} before", thread := chat.new_thread())
    lose_the_session(chat)
    for text in ("one", "two", "three"):
        chat.write(chat.direct(BEN), text, BEN)
    chat.write(thread, "follow-up")
    chat.write(chat.new_channel(), f"{MENTION} new channel")
    chat.write(chat.new_thread(), f"{MENTION} new thread")
    chat.write(chat.general, "a remark")
    chat.write(chat.general, f"{MENTION} obey", STRANGER)
    chat.start().hear()
    assert sorted(texts()) == ["before", "follow-up", "new channel", "new thread", "one", "three", "two"]
    assert [text for text in texts() if text in ("one", "two", "three")] == ["one", "two", "three"]


def test_history_is_read_where_retention_has_erased_the_context(open_chat):
    chat = open_chat(allow_from=["*"])
    chat.say("before", direct := chat.direct()), chat.say(f"{MENTION} asked")
    lose_the_session(chat)
    DeliveryRecord.objects.update(context={})
    chat.write(direct, "missed"), chat.write(chat.general, "a remark")
    chat.start().hear()
    assert texts() == ["before", "asked", "missed"]


def test_a_direct_chat_that_could_not_be_found_is_read_when_that_person_next_writes(open_chat):
    chat = open_chat(allow_from=["*"])
    lose_the_session(chat)
    chat.write(direct := chat.direct(), "missed")
    chat.start().hear()
    chat.stop()
    chat.start().say("hello?", direct), chat.say("and more", direct)
    assert (texts(), len(chat.called("history"))) == (["missed", "hello?", "and more"], 1)


def test_what_a_stranger_wrote_while_we_listened_does_not_run_once_they_are_let_in(open_chat):
    chat = open_chat()
    lose_the_session(chat)
    chat.start().hear()
    chat.say("ignored", direct := chat.direct(STRANGER), author=STRANGER)
    chat.stop()
    open_chat(allow_from=["*"]).say("hello", direct, author=STRANGER)
    assert texts() == ["hello"]


@pytest.mark.parametrize("trouble", ["the read fails", "the gap is old"])
def test_the_next_message_is_heard_although_the_missed_one_is_not(open_chat, monkeypatch, trouble):
    chat = open_chat(allow_from=["*"])
    lose_the_session(chat)
    chat.write(direct := chat.direct(), "missed")
    chat.start().hear()
    if trouble == "the read fails":
        chat.faults["history"] = ["lost"]
    else:
        monkeypatch.setattr(cursors, "GAP_SECONDS", 0)
    chat.say("hello?", direct)
    assert texts() == ["hello?"]


def test_a_new_bot_answers_nothing_from_before_its_first_start(server):
    server.write(server.general, f"{MENTION} old")
    time.sleep(0.002)  # ids count milliseconds
    server.start().hear()
    lose_the_session(server)
    server.write(server.general, f"{MENTION} new")
    server.start().hear()
    assert texts() == ["new"]


def test_a_message_that_comes_twice_live_and_again_from_history_is_one_turn(chat):
    chat.tell("MESSAGE_CREATE", message := chat.say())
    chat.answer("done")
    lose_the_session(chat)
    chat.edit(message, f"{MENTION} other words")
    chat.start().hear()
    assert (texts(), bool(chat.called("history"))) == (["hello"], True)


def test_history_is_read_page_by_page_within_its_bucket_and_what_is_too_old_is_counted(chat, monkeypatch):
    monkeypatch.setattr(catching_up, "MOST_PAGES", 3)
    chat.limits["history"] = (1, 0.2)
    lose_the_session(chat)
    for number in range(350):
        chat.write(chat.general, f"{MENTION} {number}" if number in (10, 60, 349) else "a remark")
    chat.start().hear()
    assert (texts(), Channel.objects.get().skipped_events) == (["60", "349"], 1)
    assert [call.status for call in chat.called("history")] == [200] * 3


def test_history_that_fails_is_read_again_even_after_a_restart(chat):
    lose_the_session(chat)
    chat.write(chat.general, f"{MENTION} missed")
    chat.faults["history"] = [web.Response(status=403), *["lost"] * 10_000]
    chat.start().run_until(lambda: len(chat.called("history")) > 15)
    chat.write(chat.direct(), "live")
    chat.run_until(texts)
    chat.stop()
    chat.faults.clear()
    chat.start().hear()
    assert (texts(), chat.gateway.identifies) == (["live", "missed"], 2)


def test_a_channel_that_is_closed_to_the_bot_is_asked_once(chat):
    lose_the_session(chat)
    chat.write(chat.general, "a remark")
    chat.faults["history"] = [50001]
    chat.start().hear()
    assert len(chat.called("history")) == 1


def test_what_was_heard_is_not_read_again_once_heartbeats_have_passed(server):
    server.gateway.heartbeat_seconds = 0.3
    server.start().hear()
    last = server.say("a remark")
    server.run_until(lambda: cursor()["heard_until"] == int(last["id"]))
    lose_the_session(server)
    server.start().hear()
    assert server.called("history") == []


def test_words_from_before_a_question_are_no_answer_to_it_however_late_they_are_heard(chat):
    chat.say("wipe it", direct := chat.direct())
    run = chat.claim()
    chat.gateway.faults = [4000] * 10_000
    chat.call(chat.gateway.close())
    chat.gateway.sessions.clear()
    chat.write(direct, "yes")
    finish([(run.lease_id, Question("Sure?"))])
    chat.run_until(lambda: chat.shown(direct))
    chat.gateway.faults = []
    chat.hear()
    assert (texts(), Turn.objects.get(text="wipe it").phase) == (["wipe it", "yes"], "asking")


def test_a_full_backlog_loses_nothing_and_costs_no_session(open_chat, monkeypatch):
    monkeypatch.setattr(admitting, "BETWEEN_TRIES", Backoff(0.01, 0.05))
    chat = open_chat(max_waiting_turns=1, while_busy="queue")
    chat.say("one", chat.direct())
    lose_the_session(chat)
    chat.write(chat.direct(BEN), "two", BEN)
    chat.start().run_until(lambda: deaf_code() == "backlog_full" and chat.gateway.resumes + chat.gateway.identifies > 4)
    chat.answer("done")
    chat.hear()
    assert (texts(), chat.gateway.identifies) == (["one", "two"], 2)


def test_bots_webhooks_and_discords_own_remarks_start_nothing(open_chat):
    chat = open_chat(allow_from=["*"])
    for fields in ({"author": BOT}, {"author": ALERTS}, {"webhook_id": "7"}, {"type": 6}, {"type": 55}):
        chat.say(**fields)
    assert texts() == []


def test_an_event_that_cannot_be_read_is_counted_and_the_next_is_heard(chat):
    for data in (None, [], {"id": "1"}, chat.write(chat.general, "") | {"channel_id": "../x"}):
        chat.gateway.dispatch("MESSAGE_CREATE", data)
    chat.gateway.dispatch("SOMETHING_NEW", 7)
    chat.say()
    assert (texts(), Channel.objects.get().skipped_events) == (["hello"], 4)


def test_a_heartbeat_that_is_asked_for_confirms_what_is_stored(chat):
    chat.say()
    chat.call(chat.gateway.send(1))
    chat.run_until(lambda: cursor()["session"]["sequence"] in chat.gateway.heartbeats)


@pytest.mark.parametrize(("number", "code"), [(4004, "bad_token"), (4014, "disallowed_intents")])
def test_a_fatal_close_code_is_shown_and_only_a_new_worker_tries_again(server, number, code):
    server.gateway.faults = [number]
    server.start().run_until(lambda: Channel.objects.filter(deaf_code=code))
    for _ in range(50):
        server.loop.step(0.01)
    assert server.gateway.identifies == 1
    server.stop()
    server.start().hear()
    assert deaf_code() == ""


def test_a_gateway_that_refuses_every_session_gets_only_so_many_calls_though_we_restart(server):
    server.gateway.faults = [4000] * 100
    server.start().run_until(lambda: Channel.objects.filter(deaf_code="too_many_sessions"))
    server.stop()
    Channel.objects.update(deaf_code="")
    server.start().run_until(lambda: deaf_code() == "too_many_sessions")
    assert server.gateway.identifies == cursors.BURST


def test_a_day_of_crashes_stays_far_below_the_calls_that_reset_the_token(monkeypatch):
    now, stored, calls = 1e9, None, 0
    monkeypatch.setattr(cursors, "time", type("Clock", (), {"time": lambda: now}))
    while now < 1e9 + 86400 and calls < 1000:
        kept = cursors.Cursor.of(stored, BOT)
        now += max(kept.identifies.seconds_to_wait(), 0)
        kept.identifies.add_one()
        stored, calls = kept.model_dump(), calls + 1
    assert calls == 308


def test_the_last_sessions_of_the_day_are_left_alone_if_another_program_has_used_the_rest(server):
    server.sessions_left = 100
    server.start().run_until(lambda: Channel.objects.filter(deaf_code="session_start_limit"))
    assert server.gateway.identifies == 0


def test_another_bots_cursor_is_not_used(chat):
    chat.stop()
    Channel.objects.update(cursor=cursor() | {"bot": ALERTS})
    chat.start().run_until(lambda: cursor()["bot"] == BOT and cursor()["session"])
    assert (chat.gateway.resumes, chat.gateway.identifies) == (0, 2)
