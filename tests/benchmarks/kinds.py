"""Each kind of agent and channel that `paths` leaves out, and each way to converse: a reply's wait, and its cost."""

import logging
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cache, partial
from itertools import count

from tests.agents.openclaw.stand_in import TOKEN as GATEWAY_TOKEN
from tests.agents.openclaw.stand_in import StandIn
from tests.benchmarks.rig import DATABASES, median, processor_seconds, rig
from tests.channels.contract import test_files, test_weixin
from tests.fakes import a2a, hermes
from tests.fakes.weixin import FakeWeixin
from tests.harness.service import COMMAND, ROOT
from tests.harness.synapse import Synapse
from tests.harness.waiting import until

ALONE, TOGETHER = 7, 50
WORK = {
    "work": ["--concurrency", str(TOGETHER), "--", "cat"],
    "work --acp": ["--acp", "--", sys.executable, "-S", str(ROOT / "tests/fakes/acp_agent.py"), "raven"],
}
PLATFORMS = {
    "telegram": lambda stack: stack.enter_context(test_files.Telegram()),
    "slack": lambda stack: stack.enter_context(test_files.Slack()),
    "discord": lambda stack: stack.enter_context(test_files.Discord()),
    "weixin": lambda stack: test_weixin.Files(stack.enter_context(FakeWeixin())),
}
if os.environ.get("SYNAPSE_PYTHON"):
    PLATFORMS["matrix"] = lambda stack: test_files.Homeserver(synapse())
WITH_FILE = ", 1 MiB file"
SAID = {
    "100 KB": ["Some plain words.\n" * 5600],
    "a burst of three": ["one", "two", "three"],
    "/status": ["/status"],
}
KINDS = ("echo", *SAID, "hermes", "openclaw", "a2a", *WORK, *PLATFORMS, *(one + WITH_FILE for one in PLATFORMS))
MERGING = 'while_busy = "merge"\nmerge_within_seconds = 0.5'


class InstantGateway(StandIn):
    def _chat_send(self, **params):
        answer, session = super()._chat_send(**params), params["sessionKey"]
        self.say("done")
        self.ended[answer["runId"]], self.session.runs, self.session.status = "ok", [], "done"
        frame = {"type": "event", "event": "chat", "payload": {"sessionKey": session, "state": "final"}}
        for socket in self.sockets:
            self._loop.create_task(socket.send_json(frame))
        return answer


class Webhook:
    """The API and the sink, in the shape of a chat platform."""

    def __init__(self, service, sink):
        self.service, self.sink, self.numbers = service, sink, count()

    def new_conversation(self):
        return f"chat-{next(self.numbers)}-"

    def write(self, conversation, text):
        self.service.say(text, conversation=conversation)

    def shown(self, conversation):
        return any(conversation.encode() in body for _, body in self.sink.arrivals)


class Sharing:
    """A platform on which each message is a file, and only a file is an answer."""

    def __init__(self, platform):
        self.platform, self.new_conversation, self.shown = platform, platform.new_conversation, platform.shown_files

    def write(self, conversation, text):
        self.platform.share(conversation, f"{text}.png", os.urandom(2**20))


@cache
def synapse():
    return Synapse(os.environ["SYNAPSE_PYTHON"])


def measure(postgres, runs):
    return {"kinds": {kind: {name: median(runs, run, postgres, name, kind) for name in DATABASES} for kind in KINDS}}


def run(postgres, database, kind):
    with ExitStack() as stack:
        service, platform = set_up(stack, partial(rig, postgres, database), kind.removesuffix(WITH_FILE))
        platform = Sharing(platform) if kind.endswith(WITH_FILE) else platform
        texts = SAID.get(kind, ["hello"])
        waits = [converse(service, platform, texts, 1) for _ in range(ALONE)]
        used = processor_seconds(service)
        converse(service, platform, texts, TOGETHER)
        return {
            "reply_ms": statistics.median(waits) * 1000,
            "service_cpu_ms": (processor_seconds(service) - used) * 1000 / TOGETHER,
        }


def set_up(stack, make_rig, kind):
    options = {"agent": agent_table(stack, kind), "channel": MERGING if kind == "a burst of three" else ""}
    service, sink = stack.enter_context(make_rig(extra='agents = ["assistant"]' if kind in WORK else "", **options))
    if kind in PLATFORMS:
        platform = PLATFORMS[kind](stack)
        service.configure('[agents.assistant]\nkind = "echo"\n' + platform.config(platform.url, delay=8))
        platform.connect(service.start())
        return service, platform
    service.start()
    if kind in WORK:
        command = [*COMMAND, "work", "--agent", "assistant", *WORK[kind]]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        stack.callback(stack.enter_context(subprocess.Popen(command, env=service.env, cwd=service.home, **quiet)).kill)
    return service, Webhook(service, sink)


def agent_table(stack, kind):
    if kind == "hermes":
        return f'kind = "hermes"\nurl = "{stack.enter_context(hermes.FakeHermes()).url}"\napi_key = "{hermes.KEY}"'
    if kind == "openclaw":
        port = stack.enter_context(InstantGateway()).port
        return f'kind = "openclaw"\nurl = "ws://127.0.0.1:{port}"\napi_key = "{GATEWAY_TOKEN}"'
    if kind == "a2a":
        logging.getLogger("a2a").setLevel(logging.ERROR)  # it warns of the stand-in's bare card at each request
        return f'kind = "a2a"\nurl = "{stack.enter_context(a2a.Agent()).url}"'
    return 'kind = "pull"' if kind in WORK else ""


def converse(service, platform, texts, chats):
    """Returns the seconds from the first message until every conversation showed an answer."""
    conversations, began = [platform.new_conversation() for _ in range(chats)], time.monotonic()
    for conversation in conversations:
        for text in texts:
            platform.write(conversation, text)
    for conversation in conversations:
        until(partial(platform.shown, conversation), 180, "an answer", every=0.001 if chats == 1 else 0.02)
    seconds = time.monotonic() - began
    until(lambda: not service.rows("SELECT id FROM outbox_deliveryrecord WHERE settled_at IS NULL"), 180)
    assert not service.rows("SELECT id FROM turns_turn WHERE state <> 'completed'")
    return seconds
