"""Canaries in all that is private reach no command's output, no metric, no alert and no log line."""

import io
import logging

import pytest
from django.core.management import call_command

from outbox.base.content import Attachment
from raven_reliability.logs import Redacting
from raven_reliability.worker.alerts import raise_alerts
from tests.factories import TurnFactory
from tests.harness.steps import deliver
from turns.recovery.heartbeats import OwnHeartbeat, Role

pytestmark = pytest.mark.django_db(transaction=True)  # transitions are logged once committed

TOKEN = "canary-token"
CONFIG = f"""
agents.assistant.kind = "pull"
channels.shop = {{ kind = "pull", agent = "assistant" }}
channels.ops = {{ kind = "pull", agent = "assistant" }}
clients.test = {{ token = "{TOKEN}", channels = ["shop"], agents = ["assistant"] }}
alerts = {{ channel = "ops", conversation = "on-call" }}
"""
COMMANDS = [
    "status",
    "status --json",
    "recover --dry-run",
    "recover",
    "redeliver --all --dry-run",
    "redeliver --all",
    "cancel --conversation canary-1",
    "retry --all",
    "cancel --deliveries --all",
    "purge --dry-run",
    "pause",
    "recover --restored --dry-run",
    "recover --restored",
]


def test_no_canary_is_shown(configure, api, client, clock, caplog):
    configure(CONFIG)
    caplog.set_level(logging.DEBUG, "raven_reliability")
    for number in range(2):
        private = dict.fromkeys(["text", "sender", "origin", "message_id"], "canary")
        files = (Attachment(url="https://canary.example/", name="canary"),)
        TurnFactory(conversation=f"canary-{number}", context={"canary": "canary"}, attachments=files, **private)
    done, lapsing = api("POST", "/leases", {"agent": "assistant", "limit": 2}, TOKEN).json()["items"]
    api("POST", f"/leases/{lapsing['id']}/start", {"handle": "canary"}, TOKEN)
    api("POST", f"/leases/{done['id']}/complete", {"text": "canary"}, TOKEN)
    (attempt,) = api("POST", "/attempts", {"channel": "shop"}, TOKEN).json()["items"]
    api("POST", f"/attempts/{attempt['id']}/result", {"outcome": "rejected", "code": "No chat for canary"}, TOKEN)
    OwnHeartbeat(Role.WORKER).beat()
    clock.advance(20)

    raise_alerts()
    shown = [text for _, text in deliver("ops")]
    shown.append(client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text)
    for command in COMMANDS:
        call_command(*command.split(), stdout=(output := io.StringIO()))
        shown.append(output.getvalue())
    shown += [Redacting(as_json).format(record) for record in caplog.records for as_json in (False, True)]

    everything = "\n".join(shown)
    assert "raven-reliability: 1 delivery on shop failed" in everything
    assert f"turn={lapsing['turn_id']}" in everything
    assert "canary" not in everything
