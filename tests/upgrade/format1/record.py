"""Have commit 4669e4d leave work in every state, kill it, and dump its database and a backup, for each database.

It uses that commit's own harness and stand-ins, so nothing that changes later can reach the dumps:

    git worktree add ../format1 4669e4d
    uv run --directory ../format1 env PYTHONPATH=. python $PWD/tests/upgrade/format1/record.py
"""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from string import Template

from aiohttp import web

from tests.fakes import agents
from tests.fakes.a2a import Agent
from tests.fakes.model import Model
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import PERSON, FakeTelegram
from tests.fakes.webhook import SECRET, Receiver
from tests.harness import postgres
from tests.harness.service import ROOT, TOKEN, Service
from tests.harness.waiting import until

HERE = Path(__file__).parent
COMMIT = "4669e4d"
CANCEL_IN_THE_ADMIN = """
from django.contrib.auth.models import Group, User
from django.test import Client, utils

utils.setup_test_environment()
user = User.objects.create_user("operator", password="an old password", is_staff=True)
user.groups.set(Group.objects.filter(name="operator"))
(client := Client()).force_login(user)
page = client.post("/admin/turns/turn/", {"action": "cancel", "index": 0, "_selected_action": ["%s"]})
client.post(page.context["button"].url(), {"job": page.context["job"]})
client.logout()
"""


async def receive(event, request):
    match event["data"]["conversation"]:
        case "rejected" | "withdrawn":
            return web.Response(status=410)
        case "throttled":
            return web.Response(status=429, headers={"Retry-After": "100"})
        case "held":
            return web.Response(status=401)
        case "sending":
            await asyncio.sleep(600)
    return web.json_response({"receipt": {"echo": event["data"]["text"]}})


async def think(body, request):
    if body["messages"][-1]["content"].startswith("wait"):
        await asyncio.sleep(600)


async def refuse_cancels(call, request, forward):
    return web.Response(status=503) if call["method"] == "CancelTask" else None


class Scene:
    """Each case has a conversation of its own name."""

    def __init__(self, stack, database_url):
        self.webhook, self.model, self.a2a, self.slack, self.telegram = (
            stack.enter_context(kind()) for kind in (Receiver, Model, Agent, FakeSlack, FakeTelegram)
        )
        self.webhook.answer, self.model.answer, self.a2a.front = receive, think, refuse_cancels
        urls = {name: stand_in.url for name, stand_in in vars(self).items()}
        template = Template((HERE / "config.toml").read_text())
        self.config = template.substitute(urls, secret=SECRET, token=TOKEN, echo_seconds=600)
        limits = {"lease_seconds": 60, "send_timeout_seconds": 60, "drain_seconds": 1}
        self.service = Service(stack.enter_context(tempfile.TemporaryDirectory()), self.config, database_url, **limits)
        stack.callback(self.service.kill)
        self.claims = {}

    def say(self, channel, case, text=None, state=None, delivery=None):
        text = text or case
        turn = self.service.say(text, channel, case, message_id=text.upper(), sender="someone", context={"case": case})
        self.service.wait_for(turn, state, delivery)
        return turn

    def post(self, path, **body):
        response = self.service.api("POST", path, body)
        assert response.status < 300, response.body
        return response.json() if response.body else None

    def run(self, *arguments):
        result = self.service.command(*arguments)
        assert result.returncode == 0, result.stderr

    def claim(self, case):
        self.say("pull", case)
        (lease,) = self.post("/leases", agent="pull")["items"]
        self.claims[case] = lease["id"]
        return f"/leases/{lease['id']}"

    def has(self, rows, count=1):
        until(lambda: self.service.rows(f"SELECT count(*) FROM {rows}") == [(count,)], what=rows)

    def leave_history(self):
        self.say("shop", "erased", "past retention", "completed", "delivered")
        self.say("shop", "interrupted", "wait interrupted", "running")
        self.service.stop()
        self.service.configure(f"{self.config}[retention]\ntext_days = 1e-9")
        self.run("purge")
        self.service.configure(self.config)
        self.service.start()
        self.say("shop", "done", state="completed", delivery="delivered")
        self.say("openai", "history", state="completed", delivery="delivered")
        self.post(f"{self.claim('failed')}/fail")
        self.run("shell", "-c", CANCEL_IN_THE_ADMIN % self.say("pull", "cancelled"))

    def leave_messages(self):
        self.say("shop", "rejected", delivery="failed")
        self.run("cancel", "--deliveries", self.say("shop", "withdrawn", delivery="failed"))
        self.run("pause", "paused")
        self.say("paused", "paused")
        self.post("/deliveries", channel="paused", conversation="proactive", key="k", text="proactive")
        for channel, case in (("shop", "throttled"), ("held", "held"), ("shop", "sending"), ("sms", "adapter")):
            self.say(channel, case, state="completed")
        (attempt,) = self.post("/attempts", channel="sms")["items"]
        self.post(f"/attempts/{attempt['id']}/start")
        self.claims["adapter"] = attempt["id"]
        self.say("sms", "unclaimed", state="completed")
        self.has("outbox_channel WHERE name = 'held' AND held_at IS NOT NULL")
        self.has("outbox_message WHERE code = 'http_429'")
        self.has("outbox_message WHERE state = 'sending' AND type = 'reply'", 2)

    def leave_runs(self):
        self.say("shop", "asking", state="awaiting_confirmation", delivery="open")
        for channel in ("shop", "safe", "echo", "openai"):
            self.say(channel, f"{channel} running", f"wait {channel}", "running")
        self.say("shop", "shop running", "queued")
        self.say("a2a", "a2a running", "slow running")
        stopped = self.say("a2a", "a2a stopped", "slow stopped")
        self.has("turns_turn WHERE CAST(handle AS text) LIKE '%task%'", 2)
        self.post(f"/turns/{stopped}/cancel", runs=1)

        until(lambda: self.slack.sockets)
        self.slack.push(self.slack.store("D1", "wait slack"))
        self.telegram.write(text="wait telegram")
        self.has("outbox_message WHERE showing = 'live' AND sent_at IS NOT NULL", 4)
        until(lambda: sum(effect.startswith("wait") for effect in agents.effects(self.service)) == 5)

        self.post(f"{self.claim('pull running')}/start")
        self.post(f"{self.claim('pull resumable')}/start", handle={"job": 1})
        self.claim("pull unstarted")
        self.post(f"{self.claim('answered')}/ask", key="k", text="Sure?", handle={"job": 2})
        until(lambda: self.webhook.seen("question", conversation="answered"))
        self.has("outbox_message WHERE type = 'question' AND state = 'sent'", 2)
        self.say("pull", "answered", "yes", "completed", "delivered")

    def outside(self):
        """What the platforms and our clients remember."""
        return {
            "killed_at": datetime.now(UTC).isoformat(),
            "claims": self.claims,
            "slack": self.slack.messages["D1"],
            "telegram": {"offset": next(self.telegram.update_ids), "reaction": [*self.telegram.reacted[PERSON, 1]]},
        }


def dump_sqlite(file):
    with closing(sqlite3.connect(file)) as database:
        return list(database.iterdump())


def dump_postgresql(url):
    command = [postgres.binaries() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    lines = subprocess.check_output(command, text=True, env=os.environ | {"PGTZ": "UTC"}).splitlines()
    return [line for line in lines if line and not line.startswith(("--", "\\", "SET "))]


def record(name, database_url=None):
    with ExitStack() as stack:
        scene = Scene(stack, database_url)
        service = scene.service.start()
        scene.leave_history()
        scene.leave_messages()
        scene.leave_runs()
        scene.run("backup", str(service.home / "backup"))
        service.kill()
        database = dump_postgresql(database_url) if database_url else dump_sqlite(service.home / "db.sqlite3")
        for suffix, lines in ((".sql", database), ("-backup.sql", dump_sqlite(service.home / "backup"))):
            (HERE / f"{name}{suffix}").write_text(
                "\n".join([*lines, ""]).replace(f"'{socket.gethostname()}:", "'host:")
            )
        (HERE / f"{name}.json").write_text(json.dumps(scene.outside(), indent=1) + "\n")


if __name__ == "__main__":
    version = subprocess.check_output(["git", "describe", "--always", "--dirty", "--exclude=*"], cwd=ROOT, text=True)
    assert version.strip() == COMMIT, f"run this in a clean checkout of {COMMIT}"
    record("sqlite")
    with postgres.Cluster() as cluster, postgres.scratch_database(cluster.url) as scratch:
        record("postgresql", scratch)
