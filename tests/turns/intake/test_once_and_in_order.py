import hashlib

import pytest

from outbox.base.errors import KeyReused
from tests.factories import IncomingFactory, TurnFactory
from tests.harness.steps import claim, complete, deliver
from turns.intake.accepting import accept
from turns.models import Turn

pytestmark = pytest.mark.django_db

MESSAGE = {"channel": "shop", "conversation": "c1", "message_id": "m", "text": "hello"}


def claimed():
    return [run.turn_id for run in claim()]


def test_a_repeat_gets_the_same_turn_even_17_hours_after_its_end(api, clock):
    first, second = api("POST", "/turns", MESSAGE), api("POST", "/turns", MESSAGE)
    assert (first.status_code, second.status_code) == (201, 200)
    assert first.json() == second.json()
    complete(*claim())
    clock.advance(17 * 3600)
    late = api("POST", "/turns", MESSAGE)
    assert (late.status_code, late.json()["id"], late.json()["state"]) == (200, first.json()["id"], "completed")
    assert not claim()
    assert deliver() == [("reply", "done")]


def test_a_key_reused_for_other_text_is_refused(api):
    api("POST", "/turns", MESSAGE)
    response = api("POST", "/turns", MESSAGE | {"text": "other"})
    assert (response.status_code, response.json()["code"]) == (409, "key_reused")
    assert Turn.objects.get().text == "hello"


def test_repeats_and_refusals_within_a_batch_hold_up_nothing():
    message = IncomingFactory()
    first, repeat, reused, last = accept(
        [message, message, message.model_copy(update={"text": "x"}), IncomingFactory()]
    )
    assert (first.new, repeat.new, last.new, repeat.turn.id) == (True, False, True, first.turn.id)
    assert isinstance(reused, KeyReused)
    assert Turn.objects.count() == 2


def test_a_conversation_runs_one_turn_at_a_time_in_order():
    for turn in TurnFactory.create_batch(6):
        (run,) = claim()
        assert run.turn_id == turn.id
        assert not claim()
        complete(run)


def test_conversations_run_at_once_up_to_the_agents_concurrency(agent, clock):
    agent("concurrency = 2")
    ids = [TurnFactory(conversation=name).id for name in "abcd"]
    runs = claim()
    assert [run.turn_id for run in runs] == ids[:2]
    assert not claim(holder="holder-2")
    complete(runs[1])
    assert claimed() == [ids[2]]


def test_a_message_repeated_while_its_queue_is_busy_runs_once_afterwards():
    TurnFactory()
    (busy,) = claim()
    waiting = TurnFactory(message_id="b")
    assert TurnFactory(message_id="b").id == waiting.id
    assert not claim()
    complete(busy)
    (run,) = claim()
    assert run.turn_id == waiting.id
    complete(run)
    assert not claim()


def test_two_channels_with_the_same_ids_do_not_collide(agent):
    agent()
    for channel in ("shop", "other"):
        TurnFactory(channel=channel, message_id="m", text=f"from {channel}")
    for run in claim():
        complete(run, run.text)
    assert (deliver("shop"), deliver("other")) == ([("reply", "from shop")], [("reply", "from other")])


def test_two_512_character_cjk_ids_fit_the_indexes(api):
    def incompressible(seed):
        noise = hashlib.shake_128(seed).digest(1024)
        return "".join(chr(0x4E00 + int.from_bytes(noise[at : at + 2]) % 20000) for at in range(0, 1024, 2))

    message = MESSAGE | {"conversation": incompressible(b"c"), "message_id": incompressible(b"m")}
    assert [api("POST", "/turns", message).status_code for _ in range(2)] == [201, 200]
    assert claim()[0].conversation == message["conversation"]


def test_a_turn_is_due_at_the_very_instant_of_its_acceptance(clock, monkeypatch):
    # SQLite compares instants as text, and a whole second is written without its fraction.
    monkeypatch.setattr("outbox.db.clock.now", lambda: clock.instant)
    turn = TurnFactory()
    clock.advance(-0.000001)
    assert not claim()
    clock.advance(0.000001)
    assert claimed() == [turn.id]
