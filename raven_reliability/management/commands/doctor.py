import asyncio
from argparse import ArgumentParser
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from outbox.base.http import open_session
from outbox.base.section import Finding, Section
from outbox.db import clock, sql
from outbox.models import Channel
from raven_reliability.config import binding
from raven_reliability.management import checks, gateways
from raven_reliability.management.trying import try_agent
from turns.models import AgentHold
from turns.monitoring import causes
from turns.recovery.heartbeats import Role, is_alive


class Command(BaseCommand):
    help = "Check the configuration, the database, each agent and each channel. Only --try sends a message."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--try",
            dest="tried",
            nargs="+",
            action="extend",
            default=[],
            metavar="AGENT",
            help="Send these agents a fixed test prompt, and print each one's whole answer.",
        )

    def handle(self, *args: Any, tried: list[str], **options: Any) -> None:
        if unknown := [name for name in tried if name not in settings.AGENTS]:
            raise CommandError(f"There is no agent {unknown[0]}. The agents are: {', '.join(settings.AGENTS)}.")
        findings = [("configuration", finding) for finding in _configuration()]
        findings += _database()
        findings += asyncio.run(_agents_and_channels())
        findings += asyncio.run(_trials(tried))
        for subject, finding in findings:
            text = _why(subject, finding.code) if finding.code else finding.text
            self.stdout.write(f"{'ok  ' if finding.ok else 'FAIL'}  {subject}: {text}")
        if faults := sum(not finding.ok for _, finding in findings):
            raise CommandError(f"{faults} to mend.")


def _configuration() -> list[Finding]:
    if not settings.CONFIG_PATH.exists():
        return [Finding(False, f"{settings.CONFIG_PATH} is missing; `raven-reliability init` writes one")]
    faults = [Finding(False, f"{key}: {fix}") for key, fix in settings.CONFIG.problems()]
    bound = f"; `serve` was last given --bind {bind}, in place of server.bind" if (bind := binding.given()) else ""
    return faults or [Finding(True, f"{settings.CONFIG_PATH}{bound}")]


def _database() -> list[tuple[str, Finding]]:
    name = connection.display_name
    try:
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            return [("database", Finding(True, f"{name} answers; `serve` will create or migrate its tables"))]
        running = "a worker is running" if is_alive(Role.WORKER, clock.now()) else "no worker is running"
        findings = [("database", Finding(True, f"{name} answers, and {running}"))]
        return findings + [("database", finding) for finding in _durability()] + _stored_trouble() + gateways.findings()
    except DatabaseError:
        fix = "check DATABASE_URL, and that the server is up" if connection.vendor == "postgresql" else "check its disk"
        return [("database", Finding(False, f"{name} cannot be used; {fix}"))]


def _durability() -> list[Finding]:
    if connection.vendor != "postgresql":
        return []
    return [
        Finding(False, f"{setting} is off, so a crash can lose acknowledged messages; turn it on")
        for setting in ("fsync", "synchronous_commit")
        if sql.run("SELECT current_setting(%s)", setting) == [("off",)]
    ]


def _stored_trouble() -> list[tuple[str, Finding]]:
    """What the service itself has run into, which a check from here may not meet."""
    if not is_alive(Role.WORKER, clock.now()):
        return []
    holds = AgentHold.objects.filter(id__in=settings.AGENTS)
    troubles = [(f"agents.{hold.id}", "use it", hold.code) for hold in holds]
    for channel in Channel.objects.filter(name__in=settings.CHANNELS):
        troubles.append((f"channels.{channel.name}", "send", channel.held_code))
        troubles.append((f"channels.{channel.name}", "listen", channel.deaf_code))
    return [
        (subject, Finding(False, f"the service last could not {verb}, and keeps trying. {_why(subject, code)}"))
        for subject, verb, code in troubles
        if code
    ]


def _why(subject: str, code: str) -> causes.Explanation:
    table, _, name = subject.partition(".")
    return (causes.of_agent if table == "agents" else causes.of_channel)(name, code)


async def _agents_and_channels() -> list[tuple[str, Finding]]:
    tables: dict[str, Mapping[str, Section]] = {"agents": settings.AGENTS, "channels": settings.CHANNELS}
    sections = {f"{table}.{name}": one for table, named in tables.items() for name, one in named.items()}
    sound = {subject: section for subject, section in sections.items() if not any(section.problems())}
    async with open_session() as http:
        results = await asyncio.gather(*(checks.examine(section, http) for section in sound.values()))
    return [(subject, finding) for subject, findings in zip(sound, results, strict=True) for finding in findings]


async def _trials(names: list[str]) -> list[tuple[str, Finding]]:
    sound = {name: agent for name in names if not any((agent := settings.AGENTS[name]).problems())}
    async with open_session() as http:
        findings = await asyncio.gather(*(try_agent(agent, http) for agent in sound.values()))
    return [(f"agents.{name}", finding) for name, finding in zip(sound, findings, strict=True)]
