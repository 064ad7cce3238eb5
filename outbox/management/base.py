"""What the operator's commands share: a database that is ready, rows chosen by id or filter, and a dry run."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, TypeVar

from django.core.management.base import BaseCommand, CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Q, QuerySet
from rich.console import Console
from rich.progress import track

from outbox.base.content import clean
from outbox.db import clock
from outbox.ids import ID_PATTERN
from outbox.messages.conversations import conversation_key
from outbox.models import Channel, DeliveryRecord
from outbox.operations.bulk import Action

Item = TypeVar("Item")

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(written: str) -> timedelta:
    if not (match := re.fullmatch(r"([0-9]{1,5})([smhd])", written)):
        raise ArgumentTypeError("write a number and a unit, such as 90s, 15m, 2h or 7d")
    return timedelta(seconds=int(match[1]) * UNITS[match[2]])


def public_id(written: str) -> str:
    if not re.fullmatch(ID_PATTERN, written):
        raise ArgumentTypeError("an id is 24 hexadecimal digits")
    return written


def filter_value(written: str) -> str:
    """A shell variable that is not set must not widen the choice."""
    if not written:
        raise ArgumentTypeError("it is blank")
    return str(clean(written))


def with_progress(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    console = Console(stderr=True)
    return track(items, label, total, console=console, transient=True, disable=not console.is_terminal)


class OperatorCommand(BaseCommand):
    requires_system_checks = []
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath", "--traceback", "--no-color", "--force-color")
    }

    def execute(self, *args: Any, **options: Any) -> Any:
        executor = MigrationExecutor(connection)
        known, applied = set(executor.loader.disk_migrations), set(executor.loader.applied_migrations)
        if known - applied:
            raise CommandError("The database is missing or out of date. Start `raven-reliability serve` once.")
        if any(app in ("turns", "outbox") for app, _ in applied - known):
            raise CommandError("The database was written by a newer release. Upgrade this one.")
        return super().execute(*args, **options)


class RowsCommand(OperatorCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="*", type=public_id, metavar="ID", help="Of turns, or of their deliveries.")
        parser.add_argument("--channel", type=filter_value)
        parser.add_argument("--conversation", type=filter_value, help="Its real id.")
        parser.add_argument("--state", type=filter_value)
        parser.add_argument("--code", "--reason", type=filter_value, help="Such as `interrupted` or `http_410`.")
        parser.add_argument("--since", type=duration, metavar="AGE", help="Only those accepted within, say, 2h.")
        parser.add_argument("--all", action="store_true", help="Every row that the action fits.")
        parser.add_argument("--dry-run", action="store_true", help="List the rows, and change nothing.")

    def choose(self, rows: QuerySet[Any], options: dict[str, Any], conditions: Q, **columns: str) -> QuerySet[Any]:
        """`columns` names the model's own: `code`, `time`, and `twin`, the id of its turn or delivery."""
        if ids := options["ids"]:
            conditions &= Q(id__in=ids) | Q(**{f"{columns['twin']}__in": ids})
            found = {pk for pair in rows.filter(conditions).values_list("id", columns["twin"]) for pk in pair}
            if missing := [pk for pk in ids if pk not in found]:
                raise CommandError(f"Nothing was changed: no {rows.model._meta.verbose_name} matches {missing[0]}.")
        if name := options["channel"]:
            if not Channel.objects.filter(name=name).exists():
                raise CommandError("--channel: there is no channel of that name.")
            conditions &= Q(channel__name=name)
        if address := options["conversation"]:
            conditions &= Q(conversation__in=[conversation_key(channel, address) for channel in Channel.objects.all()])
        if state := options["state"]:
            if state not in rows.model.State.values:
                raise CommandError(f"--state must be one of {', '.join(rows.model.State.values)}.")
            conditions &= Q(state=state)
        if options["code"]:
            conditions &= Q(**{columns["code"]: options["code"]})
        if options["since"] is not None:
            conditions &= Q(**{f"{columns['time']}__gte": clock.now() - options["since"]})
        if not (conditions or options["all"]):
            raise CommandError("Give ids, a filter, or --all. See --help.")
        rows = rows.filter(conditions)
        if address and len(names := sorted(rows.values_list("channel__name", flat=True).distinct())) > 1:
            raise CommandError(f"--conversation: that id is in use on {', '.join(names)}. Choose one with --channel.")
        return rows

    def deliveries(self, options: dict[str, Any]) -> QuerySet[DeliveryRecord]:
        return self.choose(DeliveryRecord.objects.all(), options, Q(), code="code", time="created_at", twin="turn_id")

    def act(self, action: Action, rows: QuerySet[Any], options: dict[str, Any]) -> None:
        of_deliveries = rows.model is DeliveryRecord
        # A filter means the rows that fit it. A row named by its id deserves a word if it does not.
        erased = "erased" if of_deliveries else "delivery__erased"
        unfit = rows.exclude(action.fits).values_list("id", "state", erased) if options["ids"] else []
        skipped = [f"{pk}: it is {state}{', and its content has been erased' * gone}" for pk, state, gone in unfit]
        # Only a turn's code, which is its reason, can ask for cancelled rows.
        filters = {"id": options["ids"], "state": options["state"], "reason": options["code"] and not of_deliveries}
        targets, changed = action.targets(rows, [name for name in filters if filters[name]]), 0
        if options["dry_run"]:
            for target in targets:
                self.stdout.write(target.key)
        else:
            results = (result for commit in action.apply(targets) for result in commit.items())
            for pk, refusal in with_progress(results, len(targets), action.done):
                changed += not refusal
                skipped += [f"{pk}: {refusal}"] if refusal else []
        for line in skipped:
            self.stdout.write(f"Skipped {line}")
        summary = f"Dry run: {len(targets)} would change" if options["dry_run"] else f"{action.done} {changed}"
        self.stdout.write(f"{summary}; skipped {len(skipped)}.")
