import subprocess
from contextlib import ExitStack

import pytest

from tests.harness.service import COMMAND, TOKEN


def config(receiver, extra=""):
    """`shop` has the pull agent `assistant`, and `hasty` has one with a short allowance."""
    return f"""
[agents.assistant]
kind = "pull"
[agents.hasty]
kind = "pull"
deadline_seconds = 4
{receiver.config("shop")}
{receiver.config("hasty", agent="hasty")}
[clients.test]
token = "{TOKEN}"
channels = ["shop", "hasty"]
agents = ["assistant", "hasty"]
{extra}
"""


@pytest.fixture
def service(make_service, receiver):
    return make_service(config(receiver)).start()


@pytest.fixture
def spawn(tmp_path):
    """Start a process in `tmp_path`, with its output in the file `.log`."""
    started = []
    with ExitStack() as stack:

        def start(command, env, **options):
            log = tmp_path / f"process{len(started)}.log"
            options = {"stdout": stack.enter_context(log.open("wb")), "stderr": subprocess.STDOUT} | options
            process = stack.enter_context(subprocess.Popen(command, env=env, cwd=tmp_path, **options))
            stack.callback(process.kill)
            process.log = log
            started.append(process)
            return process

        yield start
    for process in started:
        print(process.log.read_text())


@pytest.fixture
def work(spawn):
    def start(service, script, *options, agent="assistant", env=None):
        command = [*COMMAND, "work", "--agent", agent, *options, "--", "sh", "-c", script]
        return spawn(command, service.env | (env or {}))

    return start
