"""The configuration and the command of docs/raven.md, against the stand-ins for `raven acp` and Telegram."""

import os
import re
import shlex
import sys

from tests.fakes.telegram import FakeTelegram
from tests.harness.service import COMMAND, ROOT
from tests.harness.waiting import until

PAGE = (ROOT / "docs/raven.md").read_text().partition("\n## A later Raven\n")[2]
PERSON = 123456789


def test_the_page_gives_a_raven_that_answers_steers_fails_honestly_and_reminds(make_service, spawn, tmp_path):
    def write(text):
        telegram.write(PERSON, text, **{"from": {"id": PERSON, "is_bot": False}})

    def sees(words):
        until(lambda: any(words in text for text in telegram.shown(PERSON)), what=words)

    def happens(event, times=1):
        until(lambda: (tmp_path / "events").read_text().count(event) >= times, what=event)

    def endings(count):
        query = "SELECT state, reason FROM turns_turn WHERE state IN ('completed', 'failed') ORDER BY accepted_at"
        return until(lambda: len(rows := service.rows(query)) >= count and rows, what=f"{count} endings")

    stand_in = shlex.join([sys.executable, "-S", str(ROOT / "tests/fakes/acp_agent.py"), "raven"])
    (tmp_path / "raven").write_text(f'#!/bin/sh\n[ "$*" = acp ] && exec {stand_in}\n')
    (tmp_path / "raven").chmod(0o755)
    (tmp_path / "events").touch()
    config, command = re.search(r"(?s)```toml\n(.*?)```", PAGE)[1], re.search(r"\nraven-reliability (work .*)", PAGE)[1]
    with FakeTelegram() as telegram:
        service = make_service(f'{config}api_url = "{telegram.url}"\n')
        service.env["RAVEN_TOKEN"] = "one-long-random-string"
        spawn([*COMMAND, *command.split()], service.env | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
        service.env["TELEGRAM_BOT_TOKEN"] = telegram.token
        service.start()

        write("remind tea\ntool build")
        happens("waiting build")
        write("blue")
        happens("steered")
        (tmp_path / "build").touch()
        sees("Read blue.")
        endings(2)

        write("say Spawned.\nlinger subagent")
        happens("waiting subagent")
        write("say Ran next.")
        happens("steered", times=2)
        (tmp_path / "subagent").touch()
        sees("Ran next.")
        endings(4)

        write("fail")
        assert endings(5)[-1] == ("failed", "agent_error")
        (tmp_path / "tea").touch()
        sees("Time for tea.")
