"""Give what format 1 stored the values that are now kept with it. They came from the configuration, or were derived."""

from typing import Any

from django.conf import settings
from django.db import migrations
from django.db.models import Count, Max, Q

PHASES = {
    "queued": Q(state="accepted", seconds_left__isnull=False),
    "requeued": Q(state="accepted", seconds_left=None),
    "running": Q(state="running"),
    "asking": Q(state="awaiting_confirmation", reason="question"),
    "interrupted": Q(state="awaiting_confirmation", reason="interrupted"),
    "completed_late": Q(state="completed", reason="late"),
    "handled": Q(for_agent=False),
    "failed": Q(state="failed"),
    "cancelled": Q(state="cancelled"),
}


def fill_in(apps: Any, schema_editor: Any) -> None:
    turns, leases, conversations, messages = (
        apps.get_model(name).objects.using(schema_editor.connection.alias)
        for name in ("turns.Turn", "turns.Lease", "outbox.Conversation", "outbox.Message")
    )
    for phase, condition in PHASES.items():
        turns.filter(condition).update(phase=phase)
    messages.filter(state="cancelled", code="cancelled").update(state="withdrawn", code="")
    safe = [name for name, agent in settings.AGENTS.items() if agent.replay_safe]
    turns.filter(deadline_at__isnull=False, agent__in=safe).update(replay_safe=True)
    leases.filter(expires_at__isnull=False).update(period_seconds=settings.LEASE_SECONDS)
    for conversation_id, count in turns.filter(place__isnull=False).values_list("conversation").annotate(n=Count("*")):
        conversations.filter(id=conversation_id).update(queued_turns=count)
    overflows = leases.filter(code="context_too_long").values_list("conversation_id").annotate(Max("turn__number"))
    for conversation_id, number in overflows:
        conversations.filter(id=conversation_id).update(history_from=number)
    # Format 1 kept the receipts of what it erased, and retention never looks at an erased delivery again.
    messages.filter(receipt__isnull=False, delivery__erased=True).update(receipt=None)


class Migration(migrations.Migration):
    dependencies = [("turns", "0002_holds_and_policies"), ("outbox", "0002_holds_and_policies")]
    operations = [migrations.RunPython(fill_in, migrations.RunPython.noop)]
