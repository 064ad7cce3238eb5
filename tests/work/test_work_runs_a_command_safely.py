import re

import psutil
import pytest

from tests.agents.pull.conftest import config
from tests.harness.service import ROOT, TOKEN, is_alive
from tests.harness.waiting import until

STUBBORN = "trap '' TERM; sleep 300 & echo $$ $! > new; mv new pids; wait"


def family(tmp_path):
    until((tmp_path / "pids").exists)
    processes = [psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split()]
    (tmp_path / "pids").unlink()
    return processes


def wait_for_death(processes):
    until(lambda: not any(map(is_alive, processes)), what="the command and its child to die")


def test_the_command_gets_text_and_ids_but_no_secret(make_service, receiver, work, tmp_path):
    models = "".join(
        f'[agents.{name}]\nkind = "openai"\nurl = "{receiver.url}"\nmodel = "m"\napi_key = {{ env = "{name}" }}\n'
        for name in ("HIDDEN", "SHARED")
    )
    service = make_service(config(receiver, models))
    service.env |= {"HIDDEN": "secret-1", "SHARED": "shared-key"}
    env = {"DATABASE_URL": "secret-2", "RAVEN_RELIABILITY_TOKEN": TOKEN, "COPY": f"Bearer {TOKEN}"}
    worker = work(service.start(), "env > env; tee text; cat text >&2", "--pass-env", "SHARED", env=env)
    text = "private $(touch ran); `touch ran` 世界"
    turn = service.say(text)
    service.wait_for(turn, "completed", "delivered")
    seen = (tmp_path / "env").read_text()
    assert (receiver.replies(), (tmp_path / "ran").exists()) == ([text], False)
    assert {f"RAVEN_RELIABILITY_TURN_ID={turn}", "RAVEN_RELIABILITY_CONVERSATION=c1", "SHARED=shared-key"} <= set(
        seen.splitlines()
    )
    assert [secret for secret in ("secret-1", "secret-2", TOKEN, "private") if secret in seen] == []
    assert "private" not in worker.log.read_text()


def test_a_command_that_goes_wrong_fails_its_turn_and_the_queue_moves_on(service, receiver, work):
    work(service, 'eval "$(cat)"')
    codes = {"echo half; exit 3": "exit_3", "kill -9 $$": "signal_9", "yes": "answer_too_large"}
    turns = {service.say(script): code for script, code in codes.items()}
    service.wait_for(service.say(r"sleep 300 & printf 'fine\377\n'"), "completed", "delivered")
    assert {turn: service.turn(turn)["reason"] for turn in turns} == turns
    assert all(code in text for code, (_, text) in zip(codes.values(), receiver.seen("notice"), strict=True))
    assert receiver.replies() == ["fine\ufffd"]


def test_a_cancel_and_the_death_of_work_each_end_the_whole_process_group(service, work, tmp_path):
    worker = work(service, STUBBORN)
    turn = service.say()
    processes = family(tmp_path)
    service.api("POST", f"/turns/{turn}/cancel", {"runs": 1})
    wait_for_death(processes)
    turn = service.say()
    processes = family(tmp_path)
    worker.kill()
    wait_for_death(processes)
    assert service.wait_for(turn, "awaiting_confirmation")["reason"] == "interrupted"


def test_the_deadline_ends_the_process_group_even_while_the_service_is_down(service, work, tmp_path):
    work(service, STUBBORN, agent="hasty")
    turn = service.say(channel="hasty")
    processes = family(tmp_path)
    service.kill()
    wait_for_death(processes)
    assert service.start().wait_for(turn, "failed")["reason"] == "deadline"


def test_sigterm_lets_a_command_finish_but_only_for_the_drain(service, receiver, work, tmp_path):
    worker = work(service, "touch began; until [ -e go ]; do sleep 0.05; done; cat")
    first, second = service.say("first"), service.say("second")
    until((tmp_path / "began").exists)
    worker.terminate()
    until(lambda: "work.draining" in worker.log.read_text())
    (tmp_path / "go").touch()
    assert (worker.wait(60), service.turn(first)["state"]) == (0, "completed")
    worker = work(service, STUBBORN, "--drain-seconds", "0.1")
    processes = family(tmp_path)
    worker.terminate()
    assert worker.wait(60) == 0
    wait_for_death(processes)
    service.wait_for(second, "awaiting_confirmation")
    assert receiver.replies() == ["first"]


def test_the_documented_script_continues_each_conversation(service, receiver, work):
    work(service, re.search(r"```sh\n(#!/bin/sh.*?)```", (ROOT / "docs/agents/work.md").read_text(), re.S)[1])
    for text, conversation in [("one", "a"), ("other", "../b"), ("two", "a")]:
        service.wait_for(service.say(text, conversation=conversation), "completed", "delivered")
    assert receiver.replies() == ["one", "other", "one\ntwo"]


@pytest.mark.parametrize(
    ("agent", "command", "env", "says"),
    [
        ("assistant", "no-such-program", {}, "no-such-program"),
        ("nobody", "cat", {}, "Set RAVEN_RELIABILITY_TOKEN"),
        ("assistant", "cat", {"RAVEN_RELIABILITY_URL": "127.0.0.1"}, "http://"),
    ],
)
def test_a_worker_that_cannot_start_says_why_in_one_line(make_service, receiver, agent, command, env, says):
    service = make_service(config(receiver))
    ended = service.command("work", "--agent", agent, "--", command, env=service.env | env)
    (line,) = [line for line in ended.stderr.splitlines() if "work.started" not in line]
    assert (ended.returncode, says in line) == (1, True)


def test_the_command_gets_the_prompt_and_its_output_so_far_is_the_draft(make_service, receiver, work, tmp_path):
    service = make_service(config(receiver).replace("[channels.shop]", "[channels.shop]\ndrafts = true")).start()
    work(service, r"cat; printf ' \344\270'; until [ -e go ]; do sleep 0.05; done; printf '\226'")
    turn = service.say("hello", sender="U1", sender_name="Ada")
    until(lambda: ("progress", "Ada (U1): hello") in receiver.seen())
    (tmp_path / "go").touch()
    service.wait_for(turn, "completed", "delivered")
    assert receiver.replies() == ["Ada (U1): hello 世"]
