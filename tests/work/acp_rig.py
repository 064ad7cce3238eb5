"""A real service, real `work --acp`, and what a sender sees."""

import sys

import psutil

from tests.harness.service import COMMAND, ROOT, TOKEN, is_alive
from tests.harness.waiting import until

CHAT = 'drafts = true\nwhile_busy = "steer"\ncommands = ["stop", "retry", "new"]'


class Rig:
    """The client of `work` may send proactive messages to `shop`, but not to `closed`."""

    def __init__(self, make_service, receiver, spawn, folder):
        self.receiver, self._spawn, self.folder = receiver, spawn, folder
        self.service = make_service(f"""
[agents.assistant]
kind = "pull"
{receiver.config("shop", extra=CHAT)}
{receiver.config("closed")}
[clients.work]
token = "token-of-the-worker"
channels = ["shop"]
agents = ["assistant"]
[clients.test]
token = "{TOKEN}"
channels = ["shop", "closed"]
""").start()

    def work(self, manner, *options, command=None, env=None):
        command = command or [sys.executable, "-S", str(ROOT / "tests/fakes/acp_agent.py"), manner]
        arguments = ["work", "--agent", "assistant", "--acp", *options, "--", *command]
        self.worker = self._spawn([*COMMAND, *arguments], self.service.env | (env or {}))
        return self.worker

    def say(self, conversation, text, **fields):
        return self.service.say(text, conversation=conversation, **fields)

    def ending(self, turn):
        """Its reason, once its sender has been told how it ended."""

        def told():
            status = self.service.turn(turn)
            ended = status["state"] in ("completed", "failed", "cancelled")
            return ended and status["delivery"]["state"] == "delivered" and status

        return until(told, 120, f"turn {turn} to end")["reason"]

    def reply(self, conversation, text, **fields):
        assert not self.ending(self.say(conversation, text, **fields))
        return self.receiver.replies(conversation)[-1]

    def seen(self, conversation, *types):
        types = types or ("reply", "notice", "question")
        return [text for _, text in self.receiver.seen(*types, conversation=conversation)]

    def sees(self, conversation, words, *types):
        def found():
            return next((text for text in self.seen(conversation, *types) if words in text), None)

        return until(found, 120, f"{words!r} in {conversation}")

    def events(self, beginning=""):
        lines = (self.folder / "events").read_text().splitlines() if (self.folder / "events").exists() else []
        return [line for line in lines if line.startswith(beginning)]

    def happens(self, beginning, times=1):
        until(lambda: len(self.events(beginning)) >= times, what=beginning)

    def open(self, gate):
        (self.folder / gate).touch()

    def living(self):
        pids = [int(line.split()[1]) for line in self.events("started") + self.events("child")]
        return [process for process in psutil.process_iter() if process.pid in pids and is_alive(process)]

    def stop(self):
        self.worker.terminate()
        assert self.worker.wait(60) == 0
        until(lambda: not self.living(), what="the agent to be gone")
