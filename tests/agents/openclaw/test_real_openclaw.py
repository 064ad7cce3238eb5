"""Real OpenClaw behind the real service, with a scripted model. Both are killed with SIGKILL."""

from base64 import b64decode
from contextlib import ExitStack

import psutil
import pytest

from tests.agents.openclaw import real
from tests.fakes.tool_model import ToolModel, call, fail, say, wait
from tests.fakes.webhook import Receiver
from tests.harness.configs import client
from tests.harness.service import TOKEN, Service, is_alive
from tests.harness.waiting import until

pytestmark = pytest.mark.openclaw

# It notes its name, and then goes on until a file of that name appears, for two minutes at most.
EFFECT = """#!/bin/sh
cd "$(dirname "$0")"
echo "$1" >> effects
echo $$ > "$1.pid"
for _ in $(seq 1200); do [ -e "$1.go" ] || sleep 0.1; done
"""
PNG = b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==")


class Rig:
    """One start of each serves every test. Tests keep apart by their conversations."""

    def __init__(self, home, stack):
        self.home, self.model, self.receiver = home, stack.enter_context(ToolModel()), stack.enter_context(Receiver())
        (home / "effects").touch()
        (home / "effect").write_text(EFFECT)
        (home / "effect").chmod(0o755)
        self.gateway = real.RealGateway(home / "openclaw", f"{self.model.url}/v1")
        stack.callback(self.gateway.kill)
        self.gateway.allow(home / "effect")
        self.gateway.start()
        agent = f'[agents.assistant]\nkind = "openclaw"\nurl = "{self.gateway.url}"\napi_key = "{real.TOKEN}"\n'
        channel = self.receiver.config(extra='drafts = true\nwhile_busy = "steer"\ncommands = ["stop", "new"]')
        self.service = Service(home / "service", agent + channel + client("shop"))
        stack.callback(self.service.kill)
        self.service.start()

    def effect(self, name):
        return call("exec", command=f"{self.home}/effect {name}", yieldMs=120_000)

    def effects(self, name):
        return (self.home / "effects").read_text().split().count(name)

    def let_end(self, name):
        (self.home / f"{name}.go").touch()

    def touch(self, name):
        """A command that needs approval."""
        return call("exec", command=f"touch {self.home}/{name}")

    def say(self, conversation, text, **fields):
        return self.service.say(text, conversation=conversation, sender="ada", **fields)

    def heard(self, conversation, turn):
        """All but the drafts, once the turn's reply has been delivered."""
        self.service.wait_for(turn, "completed", "delivered")
        seen = self.receiver.seen(conversation=conversation)
        return [text for type, text in seen if type not in ("progress", "question", "clear")]

    def question(self, conversation, number):
        return until(lambda: self.receiver.seen("question", conversation=conversation)[number - 1 :])[0][1]

    def waits_to_steer(self, more):
        until(lambda: self.service.turn(more)["merged_into"])


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with ExitStack() as stack:
        yield Rig(tmp_path_factory.mktemp("openclaw"), stack)


def test_a_conversation_keeps_its_history_until_it_starts_afresh(rig):
    for word in ("apple", "banana", "/new", "/config show"):
        turn = rig.say("history", word)
        if word != "/new":
            rig.service.wait_for(turn, "completed")
    assert "apple" in str(rig.model.asked("banana")[0])
    assert "apple" not in str(rig.model.asked("/config show")[0])
    assert "takes the token" in rig.service.command("doctor").stdout


def test_words_and_tools_show_as_drafts(rig):
    def drafted(words):
        drafts = [event["data"] for event in rig.receiver.calls if event["data"]["conversation"] == "drafts"]
        return any(words in (draft["text"], draft.get("activity")) for draft in drafts)

    turn = rig.say("drafts", rig.effect("drafts") + say("So far") + wait("drafts") + say(" so good."))
    until(lambda: drafted("exec"))
    rig.let_end("drafts")
    until(lambda: drafted("So far"))
    rig.model.open("drafts")
    assert rig.heard("drafts", turn) == ["So far so good."]


def test_images_go_in_and_files_come_out_with_a_long_answer(rig):
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "image/png"}
    image = rig.service.request("POST", "/api/v1/files?name=dot.png", PNG, headers).json()
    (rig.gateway.workspace / "report.txt").write_text("the report")
    answer = "x" * 9000 + " end"
    script = say(f"{answer}\nMEDIA:./report.txt\nMEDIA:{rig.home}/effect")
    turn = rig.say("files", f"a picture {script}", attachments=[{"id": image["id"]}])
    assert rig.heard("files", turn)[0].startswith(answer)
    assert "data:image/png;base64," in str(rig.model.asked("a picture"))
    events = [event["data"] for event in rig.receiver.accepted.values() if event["data"]["conversation"] == "files"]
    (file,) = [file for data in events for file in data.get("attachments", ()) if file.get("id")]
    assert (file["name"], rig.service.api("GET", f"/files/{file['id']}").body) == ("report.txt", b"the report")


def test_approvals_reach_their_own_requests_across_a_kill(rig):
    script = rig.touch("first") + rig.touch("second") + rig.touch("third") + say("Tried all.")
    turn, other = rig.say("asks", script), rig.say("also asks", rig.touch("other") + say("Tried it."))
    assert f"\ntouch {rig.home}/first\n" in rig.question("asks", 1)
    assert "/other" in rig.question("also asks", 1)
    rig.service.restart()
    rig.say("asks", "allow once")
    assert "/second" in rig.question("asks", 2)
    rig.say("asks", "deny")
    assert "/third" in rig.question("asks", 3)
    rig.say("asks", "1")
    assert rig.heard("asks", turn) == ["Tried all."]
    rig.say("also asks", "deny")
    assert rig.heard("also asks", other) == ["Tried it."]
    assert [(rig.home / name).exists() for name in ("first", "second", "third", "other")] == [True, False, True, False]


def test_a_stop_kills_the_command_and_nothing_follows(rig):
    turn = rig.say("stops", rig.effect("stopped") + rig.effect("later"))
    command = psutil.Process(int(until(lambda: rig.effects("stopped") and (rig.home / "stopped.pid").read_text())))
    rig.waits_to_steer(rig.say("stops", rig.effect("steered")))
    rig.say("stops", "/stop")
    after = rig.say("stops", say("Still here."))
    until(lambda: not is_alive(command))
    assert rig.heard("stops", after)[-1] == "Still here."
    assert (rig.service.turn(turn)["state"], rig.effects("later"), rig.effects("steered")) == ("cancelled", 0, 0)
    until(lambda: not rig.service.rows("SELECT 1 FROM turns_remotecancel"))


def test_a_message_steers_the_run_once_across_a_kill(rig):
    turn = rig.say("steers", rig.effect("steers") + say("The old way."))
    until(lambda: rig.effects("steers"))
    rig.waits_to_steer(more := rig.say("steers", say("The new way.")))
    rig.service.restart()
    rig.let_end("steers")
    assert rig.heard("steers", turn) == ["The new way."]
    assert (rig.service.turn(more)["merged_into"], len(rig.model.asked("The new way."))) == (turn, 1)


def test_a_failure_of_the_model_is_told_without_its_words(rig):
    turn = rig.say("fails", fail(400, "private words"))
    assert rig.service.wait_for(turn, "failed", "delivered")["reason"] == "agent_failed"
    assert "private words" not in f"{rig.service.log} {rig.receiver.seen()}"


def test_twenty_kills_of_the_service_repeat_no_effect_and_lose_no_answer(rig):
    turns = {}
    for number in range(20):
        name = f"kill{number}"
        turn = turns[name] = rig.say(name, rig.effect(name) + say("Did") + wait(name) + say(f" {name}."))
        moment = number % 4  # as the key is committed, in the tool, in the answer, and as the run ends
        until(lambda: rig.service.rows(f"SELECT 1 FROM turns_turn WHERE id = '{turn}' AND handle IS NOT NULL"))  # noqa: B023
        if moment >= 1:
            until(lambda: rig.effects(name))  # noqa: B023
        if moment >= 2:
            rig.let_end(name)
            until(lambda: name in rig.model.reached)  # noqa: B023
        if moment >= 3:
            rig.model.open(name)
        rig.service.kill()
        if number % 3:  # the others live through six more kills
            rig.let_end(name)
            rig.model.open(name)
        elif number >= 6:
            rig.let_end(earlier := f"kill{number - 6}")
            rig.model.open(earlier)
        rig.service.start()
    for name, turn in turns.items():
        rig.let_end(name)
        rig.model.open(name)
        assert (rig.heard(name, turn), rig.effects(name)) == ([f"Did {name}."], 1)


def test_the_answers_arrive_when_openclaw_itself_is_killed(rig):
    turn = rig.say("crash", rig.effect("crash") + wait("crash") + say("Finished after all."))
    asking = rig.say("crash in a question", rig.touch("never") + say("Went on."))
    rig.let_end("crash")
    rig.question("crash in a question", 1)
    until(lambda: "crash" in rig.model.reached)
    rig.gateway.kill()
    rig.say("crash in a question", "allow once")
    waiting = rig.say("while it is down", say("Back again."))
    rig.model.open("crash")
    rig.gateway.start()
    assert (rig.heard("crash", turn), rig.effects("crash")) == (["Finished after all."], 1)
    assert rig.heard("while it is down", waiting) == ["Back again."]
    assert "no longer waiting" in rig.heard("crash in a question", asking)[0]
    assert not (rig.home / "never").exists()
