"""The real hermes, behind the real service. Only the model is a stand-in.

The tests share one hermes, and so its sessions: no two may use the same conversation.
"""

import base64
import json
from functools import partial

import pytest

from tests.factories import TurnFactory
from tests.fakes.tool_model import ToolModel, call, fail, say, text_of, wait
from tests.harness.configs import client
from tests.harness.files import store
from tests.harness.hermes import Hermes
from tests.harness.steps import fresh
from tests.harness.waiting import until
from turns.notices import Notices

pytestmark = pytest.mark.hermes

NOTICES = Notices()
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def model():
    with ToolModel() as model:
        yield model


@pytest.fixture(scope="module")
def hermes(model, tmp_path_factory):
    hermes = Hermes(tmp_path_factory.mktemp("hermes"), model, approval_seconds=600)
    try:
        yield hermes.start()
    finally:
        hermes.kill()


@pytest.fixture
def serve(make_service, hermes, receiver):
    def start(shop=""):
        agents = hermes.config(extra="approval_seconds = 600") + hermes.config("hasty", "approval_seconds = 4")
        channels = receiver.config(extra=shop) + receiver.config("hurried", agent="hasty")
        return make_service(agents + channels + client("shop", "hurried")).start()

    return start


def shell(command):
    return call("terminal", command=command)


def is_stored(service, turn):
    return service.rows(f"SELECT id FROM turns_turn WHERE id = '{turn}' AND handle IS NOT NULL")


def status_of(hermes, service, turn):
    ((handle,),) = service.rows(f"SELECT handle FROM turns_turn WHERE id = '{turn}'")
    return hermes.status(json.loads(handle)["run"])


def test_twenty_kills_repeat_no_effect_lose_no_answer_and_go_unseen(serve, hermes, model, receiver, tmp_path):
    service, effects = serve(), tmp_path / "effects"
    for number in range(20):
        gate, go, effect = f"kill {number}", tmp_path / f"go{number}", f"echo {number} >> {effects}"
        inside = tmp_path / f"inside{number}"
        script = [
            wait(gate) + shell(effect),
            shell(f"touch {inside}; for i in $(seq 1200); do [ -e {go} ] && break; sleep 0.1; done; {effect}"),
            shell(effect) + wait(gate),
        ][number % 3]
        turn = service.say(script + say(f"did {number}"), conversation=f"killed {number % 4}")
        until(lambda: is_stored(service, turn) and (gate in model.reached or inside.exists()))  # noqa: B023
        service.kill()
        if number % 2:  # it is still running when we are back
            service.start()
        go.touch()
        model.open(gate)
        if not number % 2:  # it has finished by then
            until(lambda: status_of(hermes, service, turn) == "completed")  # noqa: B023
            service.start()
    until(lambda: len(receiver.seen()) >= 20)
    assert sorted(map(int, effects.read_text().split())) == list(range(20))
    assert sorted(receiver.seen()) == sorted(("reply", f"did {number}") for number in range(20))


def test_only_an_approval_that_is_given_in_time_and_without_a_kill_is_granted(serve, model, receiver, tmp_path):
    service, turns = serve(), {}
    for name in ("allowed", "denied", "expired", "cut", "unseen"):
        (tmp_path / name).mkdir()
        script = (wait(name) if name == "unseen" else "") + shell(f"rm -rf {tmp_path / name}")
        turns[name] = service.say(script, "hurried" if name == "expired" else "shop", name)
    for name, answer in (("allowed", "Allow once"), ("denied", "Deny")):
        ((_, question),) = until(partial(receiver.seen, "question", conversation=name))
        assert f"```\nrm -rf {tmp_path / name}\n```" in question
        service.say(answer, conversation=name)
    for name in ("allowed", "denied", "expired"):
        service.wait_for(turns[name], "completed", "delivered")
    until(lambda: receiver.seen("question", conversation="cut") and is_stored(service, turns["unseen"]))
    service.kill()
    model.open("unseen")
    service.start().say("Allow once", conversation="cut")
    for turn in turns.values():
        service.wait_for(turn, "completed", "delivered")
    assert [name for name in turns if not (tmp_path / name).exists()] == ["allowed"]
    assert {name: [text for _, text in receiver.seen("notice", "reply", conversation=name)] for name in turns} == {
        "allowed": ["Done."],
        "denied": ["Done."],
        "expired": [NOTICES.approval_expired, "Done."],
        "cut": [NOTICES.approval_denied, "Done."],
        "unseen": [NOTICES.approval_denied, "Done."],
    }


def test_a_stop_ends_the_run_even_if_it_came_while_no_worker_ran(serve, hermes, model, tmp_path):
    service, effect = serve(), tmp_path / "effect"
    turns = [service.say(wait(name) + shell(f"touch {effect}"), conversation=name) for name in ("up", "down")]
    until(lambda: {"up", "down"} <= model.reached and all(is_stored(service, turn) for turn in turns))
    service.say("/stop", conversation="up")
    until(lambda: status_of(hermes, service, turns[0]) == "cancelled")
    service.restart("--only", "web").say("/stop", conversation="down")
    assert status_of(hermes, service, turns[1]) == "running"
    service.restart()
    until(lambda: status_of(hermes, service, turns[1]) == "cancelled")
    model.open("up")
    model.open("down")
    service.wait_for(service.say("Something else", conversation="up"), "completed")
    assert text_of(model.asked("Something else")[-1][-1]) == "Something else"
    assert not effect.exists()


def test_history_has_tool_calls_bursts_and_failures_until_a_new_start(serve, model, receiver):
    service = serve(shop='while_busy = "merge"\ncommands = ["new", "retry"]')

    def shown(text):
        service.wait_for(service.say(text), "completed", "delivered")
        return [(one["role"], text_of(one)) for one in model.asked(text)[-1][1:]]

    service.say(wait("burst") + shell("echo $((6 * 7))") + say("Computed."))
    until(lambda: "burst" in model.reached)
    service.say("red")
    service.say("green")
    model.open("burst")
    service.wait_for(broken := service.say(fail(400), sender="another"), "failed", "delivered")
    service.say("/retry", sender="another")
    until(lambda: service.turn(broken)["runs"] == 2)
    assert service.wait_for(broken, "failed", "delivered")["reason"] == "agent_failed"
    assert "400: the model broke" not in f"{receiver.seen()} {service.log}"

    history = shown("What then?")
    assert [role for role, _ in history] == ["user", "assistant"] * 4 + ["user"]
    assert all(part in history[1][1] for part in ("[Tool call: terminal", '"output": "42"', "Computed."))
    assert history[2] == ("user", "red\ngreen")
    assert shown("And now?") == [*history, ("assistant", "re: What then?"), ("user", "And now?")]
    service.say("/new")
    assert shown("Who am I?") == [("user", "Who am I?")]


def test_an_image_reaches_the_model_and_a_draft_the_chat(hermes, model, configure, receiver, work):
    configure(hermes.config() + receiver.config(extra="drafts = true\nplaceholder_after_seconds = 0"))
    image = store(base64.b64decode(PIXEL), "pixel.png")
    turn = TurnFactory(text=say("I see a pixel") + wait("draft"), attachments=[image], conversation="pixel")
    work(lambda: any("I see a pixel" in text for _, text in receiver.seen("progress")))
    model.open("draft")
    assert work(turn).reply == "I see a pixel"
    assert f"data:image/png;base64,{PIXEL}" in str(model.asked("I see a pixel")[0][-1])
    work(TurnFactory(text="And after the pixel?", conversation="pixel"))
    assert PIXEL not in str(model.asked("And after the pixel?")[0])


def test_turns_wait_while_hermes_is_at_its_limit(hermes, model, configure, receiver, work):
    configure(hermes.config(extra="concurrency = 20") + receiver.config())
    turns = [TurnFactory(text=wait("full"), conversation=f"full {number}") for number in range(11)]
    work(lambda: any(fresh(turn).reason == "http_429" for turn in turns))
    model.open("full")
    assert [work(turn).reply for turn in turns] == ["Done."] * 11


def test_a_kill_of_hermes_keeps_a_finished_answer_and_tells_of_a_lost_run(serve, hermes, model, receiver, tmp_path):
    service, effects = serve(), tmp_path / "effects"
    turns = {
        name: service.say(shell(f"echo {name} >> {effects}") + wait(name), conversation=name)
        for name in ("finished", "lost")
    }
    until(lambda: turns.keys() <= model.reached and all(is_stored(service, turn) for turn in turns.values()))
    service.kill()
    model.open("finished")
    until(lambda: status_of(hermes, service, turns["finished"]) == "completed")
    hermes.kill()
    service.start()
    waiting = service.say("Anyone there?", conversation="waiting")
    hermes.start()
    service.wait_for(waiting, "completed", "delivered")
    service.wait_for(turns["finished"], "completed", "delivered")
    service.wait_for(turns["lost"], "failed", "delivered")
    assert receiver.seen(conversation="finished") == [("reply", "Done.")]
    assert receiver.seen(conversation="lost") == [("notice", NOTICES.session_gone)]
    assert sorted(effects.read_text().split()) == ["finished", "lost"]
