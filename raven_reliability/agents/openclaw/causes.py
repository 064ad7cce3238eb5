"""What OpenClaw's codes mean, and what to do about each."""

from outbox.base.causes import Cause
from raven_reliability.agents.openclaw.gateway import BAD_KEY, NO_GATEWAY, NOT_LOCAL, PROTOCOL, WRONG_PROTOCOL

CAUSES = (
    Cause(BAD_KEY, "The gateway refuses our token", "Use its `gateway.auth.token`.", "api_key"),
    Cause(NOT_LOCAL, "The gateway trusts its token alone only on loopback", "Run beside it, or through an SSH tunnel."),
    Cause(WRONG_PROTOCOL, "The gateway speaks another protocol", f"Use an OpenClaw that speaks protocol {PROTOCOL}."),
    Cause(
        f"unreachable {NO_GATEWAY}",
        "No gateway answers at `url`",
        "Check it, and that `openclaw gateway run` is running.",
    ),
    Cause("agent_busy", "The session is busy with another run", "Nothing: the turn is tried again."),
)
