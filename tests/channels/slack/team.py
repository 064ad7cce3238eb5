"""A workspace with a worker in this process. The test plays the people and the agent."""

import json

from outbox.models import DeliveryRecord, Message
from tests.fakes.slack import BOT, FakeSlack, request_body, signed
from tests.harness.steps import claim, complete
from tests.harness.waiting import until

MENTION, WORKING = f"<@{BOT}>", "Working on it…"
POST, EDIT = "chat.postMessage", "chat.update"
PAST = "2000-01-01T00:00:00Z"


class Team(FakeSlack):
    def toml(self, *, socket=False, placeholder=1000, allow_from=("UPERSON", "UBEN"), **keys):
        lines = "\n".join(f"{key} = {json.dumps(value)}" for key, value in ({"merge_within_seconds": 0} | keys).items())
        channel = self.config(socket=socket, placeholder=placeholder, allow_from=allow_from, keys=lines)
        return f'agents.assistant.kind = "pull"\n{channel}'

    def tell(self, event):
        """Return once the service has acknowledged it."""
        if self.sockets:
            envelope = self.push(event)
            self.run_until(lambda: envelope in self.acks)
        else:
            body = request_body(event)
            type = "application/json" if body.startswith(b"{") else "application/x-www-form-urlencoded"
            assert self.client.post("/hooks/shop", body, type, headers=signed(body)).status_code == 200
        return event

    def write(self, channel="C1", text=f"{MENTION} hello", **fields):
        return self.tell(self.store(channel, text, **fields))

    def run_until(self, condition):
        return until(lambda: (self.loop.step(0.01), condition())[1])

    def claim(self):
        return self.run_until(lambda: claim(limit=1))[0]

    def answer(self, text):
        """Returns the run that it answered."""
        complete(run := self.claim(), text)
        return run

    def hurry(self):
        """Skip each wait, but for that of a placeholder which is not showing."""
        waiting = Message.objects.filter(state="pending", due_at__isnull=False)
        waiting.exclude(type="progress", sent_at=None).update(due_at=PAST)

    def hurry_until(self, condition):
        return self.run_until(lambda: (self.hurry(), condition())[1])

    def settle(self):
        """Returns the deliveries' states."""
        self.hurry_until(lambda: not DeliveryRecord.objects.filter(settled_at=None).exists())
        return [delivery.state for delivery in DeliveryRecord.objects.all()]
