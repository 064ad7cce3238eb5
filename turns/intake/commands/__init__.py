"""Chat commands. They skip the queue and never reach the agent. Each returns what to answer."""

import re
from collections.abc import Collection

from django.conf import settings

from outbox.db.batch import Batch
from outbox.models import Conversation, Message
from outbox.transport import MessageType
from turns.intake.commands.reach import Reach
from turns.intake.commands.retry import resend, retry
from turns.intake.commands.status import status
from turns.intake.commands.stop import stop

# `!` as well, since Slack swallows a leading slash.
COMMAND = re.compile(r"\s*[/!]([a-z]{1,10})\s*", re.IGNORECASE | re.ASCII)


def command_in(text: str, ours: Collection[str]) -> str | None:
    match = COMMAND.fullmatch(text)
    return match[1].lower() if match and match[1].lower() in ours else None


def obey(batch: Batch, command: str, reach: Reach) -> str:
    batch.flush()
    commands = {"stop": stop, "retry": retry, "status": status, "resend": resend, "new": _new, "help": _help}
    answer, notices = commands[command](batch, reach), settings.NOTICES
    did_nothing = answer in (notices.nothing_to_stop, notices.nothing_to_retry, notices.nothing_to_resend)
    return _was_paused(reach) if reach.is_paused and (command == "status" or did_nothing) else answer


def _was_paused(reach: Reach) -> str:
    """The answer leaves only after the pause. What a command did is still true by then, but how things stood is not."""
    notice = str(settings.NOTICES.was_paused)
    queued = Message.objects.filter(conversation=reach.conversation_id, place__isnull=False, type=MessageType.NOTICE)
    return "" if queued.filter(part__text=notice).exists() else notice


def _new(batch: Batch, reach: Reach) -> str:
    """Each turn keeps the session in which it was accepted, so those that are waiting still finish in the old one."""
    if reach.transport.moderators and not (reach.is_direct or reach.is_moderator):
        return str(settings.NOTICES.moderators_only)
    conversation = batch.get(Conversation, reach.conversation_id)
    conversation.session_from = conversation.next_number()
    return str(settings.NOTICES.started_afresh)


def _help(batch: Batch, reach: Reach) -> str:
    lines = [f"- /{command}: {settings.NOTICES.describe(command)}" for command in reach.transport.commands]
    return "\n".join([settings.NOTICES.help, "", *lines])
