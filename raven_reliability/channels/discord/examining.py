"""What `doctor` says about a Discord application. It opens no session, so it disturbs no running service."""

import re
from collections.abc import Callable

from yarl import URL

from outbox.base.section import Finding
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.discord.api import Api, Json
from raven_reliability.channels.discord.gateway import ask_for_gateway
from raven_reliability.channels.discord.places import ID

MESSAGE_CONTENT = 1 << 18 | 1 << 19  # an application's flags. Which one it has depends on its size
ADMINISTRATOR = 1 << 3
PERMISSIONS = {
    1 << 10: ("View Channels", "nothing is heard"),
    1 << 11: ("Send Messages", "nothing can be sent"),
    1 << 38: ("Send Messages in Threads", "threads get no answers"),
    1 << 16: ("Read Message History", "it can neither catch up nor fetch files"),
    1 << 15: ("Attach Files", "the agent's files cannot be sent"),
    1 << 6: ("Add Reactions", "no reaction is shown"),
}


async def examine(api: Api, senders: list[str], fault: Callable[[str], Finding]) -> list[Finding]:
    try:
        await api.one("GET /users/@me")
    except Refusal as refusal:
        return [fault(refusal.code)]
    findings = [Finding(True, "bot_token is accepted")]
    if not all(re.fullmatch(rf"\*|{ID}", sender) for sender in senders):
        findings.append(Finding(False, "a person is given by name; turn on Developer Mode, and use Copy User ID"))
    try:
        findings += _application(await api.one("GET /applications/@me"), api.url, fault)
        findings += _servers(await api.many("GET /users/@me/guilds"))
        if wait := (await ask_for_gateway(api))[1]:
            fix = "stop any other program that uses this token"
            findings.append(Finding(False, f"today's sessions are nearly used up, for {wait / 60:.0f} minutes; {fix}"))
    except Refusal as refusal:
        findings.append(Finding(False, f"Discord did not describe the application ({refusal.code}); try again"))
    return findings


def _application(application: Json, api_url: str, fault: Callable[[str], Finding]) -> list[Finding]:
    query = {"client_id": application["id"], "scope": "bot", "permissions": sum(PERMISSIONS)}
    findings = [Finding(True, f"invite the bot with {URL(api_url).origin() / 'oauth2/authorize' % query}")]
    if int(application.get("flags") or 0) & MESSAGE_CONTENT:
        findings.append(Finding(True, "the Message Content intent is on"))
    else:
        findings.append(fault("disallowed_intents"))
    if application.get("interactions_endpoint_url"):
        fix = "clear it under General Information in the Developer Portal"
        findings.append(Finding(False, f"clicks go to the Interactions Endpoint URL, so buttons do nothing; {fix}"))
    return findings


def _servers(guilds: list[Json]) -> list[Finding]:
    """These are the permissions of the bot's roles. A channel can override them."""
    if not guilds:
        return [Finding(False, "the bot is in no server, so nobody can write to it; open the invitation link")]
    missing = [
        Finding(False, f"in the server {guild['id']} it lacks {name}, so {loss}; open the invitation link again")
        for guild in guilds
        for bit, (name, loss) in PERMISSIONS.items()
        if not int(guild.get("permissions") or 0) & (bit | ADMINISTRATOR)
    ]
    return missing or [Finding(True, "it has every permission in each of its servers")]
