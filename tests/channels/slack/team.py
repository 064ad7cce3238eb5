"""A workspace with a worker in this process. The test plays the people and the agent."""

import json

from tests.fakes.slack import BOT, FakeSlack, request_body, signed
from tests.harness.in_process import InProcess

MENTION, WORKING = f"<@{BOT}>", "Working on it…"
POST, EDIT = "chat.postMessage", "chat.update"


class Team(InProcess, FakeSlack):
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
