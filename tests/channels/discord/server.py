"""A Discord server with a worker in this process. The test plays the people and the agent."""

import json

from outbox.models import Channel
from raven_reliability.worker.loop import Loop
from tests.fakes.discord import FakeDiscord
from tests.fakes.discord_world import BEN, BOT, PERSON
from tests.harness.in_process import InProcess
from turns.models import Turn

MENTION, WORKING = f"<@{BOT}>", "Working on it…"


def cursor():
    return Channel.objects.get().cursor or {}


def texts():
    return list(Turn.objects.order_by("accepted_at", "number").values_list("text", flat=True))


class Server(InProcess, FakeDiscord):
    loop = None

    def toml(self, *, placeholder=1000, allow_from=(PERSON, BEN), **keys):
        lines = "\n".join(f"{key} = {json.dumps(value)}" for key, value in ({"merge_within_seconds": 0} | keys).items())
        channel = self.config(placeholder=placeholder, allow_from=allow_from, keys=lines)
        return f'agents.assistant.kind = "pull"\n{channel}'

    def start(self):
        self.loop = Loop()
        return self

    def stop(self):
        if self.loop:
            self.loop.drain(0)
        self.loop = None

    def hear(self):
        """Return once the service has stored all that has happened."""

        def has_heard():
            stored = cursor().get("session") or {}
            session = self.gateway.sessions.get(stored.get("id"))
            is_level = session and session.socket is not None and stored["sequence"] == len(session.events)
            return is_level and not cursor()["is_behind"]

        self.run_until(has_heard)

    def say(self, text=f"{MENTION} hello", channel=None, **fields):
        message = self.write(channel or self.general, text, **fields)
        self.hear()
        return message

    def seen(self):
        return self.shown(self.general)
