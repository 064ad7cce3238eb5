import os

import psutil
import pytest

from tests.fakes.tool_model import ToolModel, call, say, text_of
from tests.harness import hermes
from tests.harness.service import is_alive
from tests.harness.waiting import until

pytestmark = pytest.mark.hermes


@pytest.fixture
def model():
    with ToolModel() as model:
        yield model


def test_real_hermes_outlives_the_service_and_is_steered_and_stopped(acp, model, tmp_path):
    def shell(name):
        """It begins, waits to be let go, and has its effect."""
        wait = f"for i in $(seq 900); do [ -e {name}.go ] && break; sleep 0.1; done"
        return call("terminal", command=f"cd {tmp_path}; touch {name}.began; {wait}; echo {name} >> effects")

    (doomed := tmp_path / "doomed").mkdir()
    acp.work(None, command=[os.environ["HERMES_COMMAND"], "acp"], env=hermes.prepare(tmp_path / "hermes", model))
    running = acp.say("run", say("Building.") + shell("build") + say("Built."))
    until((tmp_path / "build.began").exists, 180)
    correction = acp.say("run", "make it blue")
    until(lambda: acp.service.turn(correction)["merged_into"])
    asking = acp.say("ask", call("terminal", command=f"rm -rf {doomed}") + say("Removed."))
    assert f"rm -rf {doomed}" in acp.sees("ask", "", "question")

    acp.service.kill()
    acp.open("build.go")
    acp.service.start()
    assert doomed.exists()
    acp.say("ask", "Allow once")
    assert (acp.ending(running), acp.ending(asking), doomed.exists()) == (None, None, False)
    assert (acp.seen("run"), acp.seen("ask", "reply", "notice")) == (["Building.\n\nBuilt."], ["Removed."])
    assert any("make it blue" in text_of(request["messages"][-1]) for request in model.requests)

    acp.say("run", shell("write"))
    until((tmp_path / "write.began").exists)
    first = psutil.Process(acp.worker.pid).children(recursive=True)
    acp.say("run", "/stop")
    assert acp.reply("run", "still there?").endswith("still there?")
    assert "Built." in map(text_of, model.asked("still there?")[-1])
    assert acp.seen("run", "reply")[1:-1] == []
    acp.open("write.go")

    second = psutil.Process(acp.worker.pid).children(recursive=True)
    acp.stop()
    until(lambda: not any(map(is_alive, first + second)), what="hermes and its commands to be gone")
    assert (tmp_path / "effects").read_text() == "build\n"
