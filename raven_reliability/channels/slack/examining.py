"""What `doctor` says about a Slack app."""

from outbox.base.section import Finding
from raven_reliability.channels.slack.api import Api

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


async def examine_bot(api: Api) -> list[Finding]:
    answer = await api.call("auth.test")
    if answer.error:
        fix = "copy the Bot User OAuth Token (xoxb-…) from OAuth & Permissions, and check api_url"
        return [Finding(False, f"bot_token was not accepted ({answer.error}); {fix}")]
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


async def examine_app(api: Api) -> list[Finding]:
    """Asking for an address opens no socket, so it takes no events from a running service."""
    if error := (await api.call("apps.connections.open")).error:
        fix = "turn on Socket Mode, and make an app-level token (xapp-…) with connections:write under Basic Information"
        return [Finding(False, f"app_token was not accepted ({error}); {fix}")]
    return [Finding(True, "app_token is accepted")]
