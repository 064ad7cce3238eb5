"""A platform hands over only its oldest messages, so one that cannot get in must not keep the cursor where it is."""

import asyncio
from typing import ClassVar

import pytest

from outbox.models import Channel
from raven_reliability.channels.chat import ChatTransport, Deaf
from raven_reliability.worker.loop import Loop
from tests.factories import IncomingFactory, TurnFactory
from tests.harness.steps import claim, complete
from tests.harness.waiting import until
from tests.worker.test_one_items_trouble_is_its_own import locked
from turns.intake import listener_state
from turns.intake.incoming import Heard
from turns.models import DeferredMessage, Turn


class Chatty(ChatTransport):
    """Hears what is put in `said`, five messages at a time."""

    said: list = []
    reacts: ClassVar[bool] = False
    pulled: ClassVar[bool] = True
    chunk_limit: ClassVar[int] = 4000

    async def listen(self, inlet, http):
        while True:
            some = self.said[(start := inlet.cursor or 0) : start + 5]
            await inlet.accept(some, cursor=start + len(some), skipped=1)
            await asyncio.sleep(0.02)


@pytest.fixture
def chat(transactional_db, configure, settings):
    configure('agents.assistant.kind = "pull"')
    settings.CHANNELS = {"shop": Chatty(kind="chatty", agent="assistant", allow_from=["*"], max_waiting_turns=20)}
    return settings.CHANNELS["shop"]


def listen_until(condition):
    """Each call is a new worker."""
    loop = Loop()
    try:
        until(lambda: (loop.step(wait=0.01), condition())[1])
    finally:
        loop.drain(0)


def test_a_listener_that_only_stores_its_cursor_is_still_deaf(chat, monkeypatch):
    async def listen(self, inlet, http):
        await inlet.remember((inlet.cursor or 0) + 1)
        if inlet.cursor == 1:
            raise Deaf("refused")
        await asyncio.Event().wait()

    monkeypatch.setattr(Chatty, "listen", listen)
    listen_until(Channel.objects.filter(cursor=2).exists)
    assert Channel.objects.values_list("deaf_code", "heard_at").get() == ("refused", None)


def test_messages_and_their_cursor_are_one_commit(chat, monkeypatch):
    def fail_after(*arguments, note_heard=listener_state.note_heard):
        note_heard(*arguments)
        raise Deaf("cut_short")

    chat.said.extend(IncomingFactory.create_batch(3))
    with monkeypatch.context() as patch:
        patch.setattr(listener_state, "note_heard", fail_after)
        listen_until(Channel.objects.filter(deaf_code="cut_short").exists)
    assert (Turn.objects.count(), Channel.objects.get().cursor) == (0, None)
    listen_until(Turn.objects.exists)
    assert (Turn.objects.count(), Channel.objects.get().cursor) == (3, 3)


def test_a_replaced_listener_keeps_what_it_heard_and_moves_no_cursor(chat, monkeypatch):
    note_heard = listener_state.note_heard
    monkeypatch.setattr(listener_state, "note_heard", lambda name, _, *news: note_heard(name, "replaced", *news))
    chat.said.extend(IncomingFactory.create_batch(3))
    listen_until(Channel.objects.filter(deaf_code="replaced").exists)
    assert (Turn.objects.count(), Channel.objects.get().cursor) == (3, None)


def test_a_loud_sender_is_kept_in_order_and_deafens_nobody(chat):
    loud = IncomingFactory.create_batch(32, sender="loud")
    chat.said.extend([*loud, IncomingFactory(conversation="c2", sender="quiet")])
    listen_until(Channel.objects.filter(cursor=len(chat.said)).exists)
    assert (Turn.objects.filter(sender="quiet").count(), DeferredMessage.objects.count()) == (1, 12)

    listen_until(lambda: all(map(complete, claim())) and not DeferredMessage.objects.exists())
    heard = Turn.objects.filter(sender="loud").order_by("number").values_list("text", flat=True)
    assert list(heard) == [message.text for message in loud]


@pytest.mark.postgresql
def test_a_locked_conversation_is_kept_in_order_and_deafens_nobody(chat):
    first, stuck = TurnFactory(), IncomingFactory.create_batch(8)
    chat.said.extend([*stuck, IncomingFactory(conversation="c2", sender="other")])
    with locked([first.conversation]):
        listen_until(Channel.objects.filter(cursor=len(chat.said)).exists)
        assert Turn.objects.filter(sender="other").exists()
    listen_until(lambda: not DeferredMessage.objects.exists())
    heard = first.conversation.turn_set.order_by("number").values_list("text", flat=True)
    assert list(heard) == [message.text for message in [first, *stuck]]


@pytest.mark.postgresql
def test_a_stop_beside_a_locked_thread_waits_for_it_and_holds_up_nobody_else(chat):
    def heard(conversation, text):
        return Heard(channel="shop", conversation=conversation, message_id=text, text=text, sender="ada", room="r")

    chat.said.append(heard("r/thread", "deploy"))
    listen_until(Turn.objects.exists)
    with locked([Turn.objects.get().conversation]):
        chat.said.extend([heard("r", "!stop"), IncomingFactory(conversation="elsewhere")])
        listen_until(Channel.objects.filter(cursor=3).exists)
        assert list(Turn.objects.values_list("state", flat=True)) == ["accepted"] * 2
    listen_until(Turn.objects.filter(text="deploy", state="cancelled").exists)
