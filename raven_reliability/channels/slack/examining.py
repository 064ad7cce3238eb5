"""What `doctor` says about a Slack app."""

from collections.abc import Callable

from outbox.base.section import Finding
from raven_reliability.channels.slack.api import CREDENTIALS, Api
from raven_reliability.channels.slack.causes import BAD_APP_TOKEN

SCOPES = {
    "chat:write": "nothing can be sent",
    "app_mentions:read": "mentions may go unheard",
    "reactions:write": "no reaction is shown",
    "im:history": "direct messages are not heard",
    "channels:history": "public channels cannot be read back",
    "groups:history": "private channels cannot be read back",
    "mpim:history": "group messages cannot be read back",
    "users:read": "the agent gets members' ids instead of their names",
    "files:read": "the agent gets no files",
    "files:write": "the agent's files cannot be sent",
}
# A bot's token cannot read the app's settings.
INTERACTIVITY = Finding(True, "buttons need Interactivity & Shortcuts turned on in the app, which cannot be checked")


async def examine_bot(api: Api, fault: Callable[[str], Finding]) -> list[Finding]:
    answer = await api.call("auth.test")
    if answer.error:
        return [fault(answer.error)]
    if answer.scopes is None:
        return [Finding(True, "bot_token is accepted; Slack did not list its scopes")]
    granted = {scope.strip() for scope in answer.scopes.split(",")}
    fix = "add it under OAuth & Permissions, then reinstall the app"
    missing = [
        Finding(False, f"the scope {scope} is missing, so {loss}; {fix}")
        for scope, loss in SCOPES.items()
        if scope not in granted
    ]
    return missing or [Finding(True, "bot_token is accepted, and has every scope")]


async def examine_app(api: Api, fault: Callable[[str], Finding]) -> list[Finding]:
    """Asking for an address opens no socket, so it takes no events from a running service."""
    if error := (await api.call("apps.connections.open")).error:
        return [fault(BAD_APP_TOKEN if error in CREDENTIALS else error)]
    return [Finding(True, "app_token is accepted")]
