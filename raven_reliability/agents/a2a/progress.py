"""What a task that is still at work shows in the chat."""

from collections.abc import Sequence

from outbox.base.content import tail
from raven_reliability.agents.a2a import wire
from turns.runners.verbs import MAX_ACTIVITY_LENGTH, MAX_DRAFT_LENGTH, Draft

NOTHING = Draft(text="", activity="")


def draft_of(status: wire.Status, new_artifacts: Sequence[wire.Artifact]) -> Draft:
    """A status's data parts are left out, since they are meant for programs: a tool's arguments, say."""
    said = status.message if status.state in ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING") else None
    activity = "".join(part.text for part in said.parts).strip() if said else ""
    text, _ = wire.words(new_artifacts)
    return Draft(text=tail(text, MAX_DRAFT_LENGTH), activity=activity[:MAX_ACTIVITY_LENGTH])
