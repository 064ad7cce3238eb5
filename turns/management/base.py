"""Commands that choose turns."""

from argparse import ArgumentParser
from typing import Any

from django.db.models import Q, QuerySet

from outbox.management.base import RowsCommand, filter_value
from turns.models import Turn


class TurnsCommand(RowsCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--agent", type=filter_value)

    def turns(self, options: dict[str, Any]) -> QuerySet[Turn]:
        agent = Q(agent=options["agent"]) if options["agent"] else Q()
        # A merged turn is cancelled and retried with the run that it shares.
        firsts = dict(Turn.objects.filter(id__in=options["ids"]).values_list("id", "merged_into"))
        options = options | {"ids": [firsts.get(pk) or pk for pk in options["ids"]]}
        return self.choose(Turn.objects.all(), options, agent, code="reason", time="accepted_at", twin="delivery_id")
