"""An agent whose workers claim turns through the API, and so outlive a restart of the service."""

from typing import ClassVar

from outbox.base.causes import Cause, Causes
from turns.runners.base import Runner

SHOW_STDERR = "Run `work` with `--show-stderr` to see why."
# The codes of `work`. A worker of your own has its own.
CAUSES = (
    Cause("command_not_started", "`work` cannot start its command", "Check the command's path and permissions."),
    Cause("exit_* signal_*", "The command exited with this status, or was killed by this signal", SHOW_STDERR),
    Cause("agent_not_started agent_exited", "The ACP agent did not start, or died", SHOW_STDERR),
    Cause("agent_not_signed_in", "The ACP agent is not signed in", "Sign it in, as the user who runs `work`."),
    Cause("too_many_steps", "The ACP agent reached its limit of requests for one turn", "Raise that limit."),
    Cause("agent_refused", "The ACP agent refused to go on", "Read its log."),
)


class PullAgent(Runner):
    """Any ACP agent or command, which `work` holds, or a worker of your own."""

    causes: ClassVar[Causes] = CAUSES + Runner.causes
    pulled: ClassVar[bool] = True
    says_start: ClassVar[bool] = True
    reattaches: ClassVar[bool] = True
