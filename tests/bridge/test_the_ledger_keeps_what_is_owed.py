"""What waits on the gateway's disk. None of it needs a service or a Raven."""

import asyncio
import time
from types import SimpleNamespace

from raven_reliability.bridge import forwarding
from raven_reliability.bridge.forwarding import Forwarder
from raven_reliability.bridge.host import Place
from raven_reliability.bridge.internals.background import Background
from raven_reliability.bridge.ledger import Entry, Ledger

CHAT = Place("weixin", "chat")


def forward(ledger, keys, hand_in=None):
    """Without `hand_in`, the service is away."""

    async def each():
        forwarder = Forwarder(ledger, hand_in)
        if hand_in:
            forwarder.may_send.set()
        for key in keys:
            await forwarder.forward(Entry(key, CHAT, sender="sender"))

    asyncio.run(each())
    return [entry.key for entry in ledger.left_over()]


def test_a_redelivery_keeps_its_first_place(tmp_path, monkeypatch):
    monkeypatch.setattr(forwarding, "PATIENCE_SECONDS", 0)
    assert forward(Ledger(tmp_path), ["pay", "no, wait", "pay"]) == ["pay", "no, wait"]


def test_a_message_that_meets_a_fault_waits_for_the_next_start(tmp_path):
    async def hand_in(entry):
        if entry.key == "unlucky":
            raise KeyError

    assert forward(Ledger(tmp_path), ["unlucky", "next"], hand_in) == ["unlucky"]


def test_only_its_owner_can_read_an_entry(tmp_path):
    Ledger(tmp_path).write(Entry("key", CHAT, "private"))
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]


def test_a_reminder_that_falls_due_during_the_start_is_not_dropped():
    state = SimpleNamespace(next_run_at_ms=1000 * (time.time() + 5), claimed_by_pid=None)
    job = SimpleNamespace(enabled=True, state=state, payload=SimpleNamespace(channel="weixin", to="chat"))
    cron = SimpleNamespace(_store=SimpleNamespace(jobs=[job]))
    background = SimpleNamespace(_link=SimpleNamespace(host=SimpleNamespace(adapters=["weixin"])))

    Background._start_cron(background, cron, lambda cron: cron._store.jobs.clear())  # as Raven does, once it is due

    assert cron._store.jobs == [job]
