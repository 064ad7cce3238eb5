"""What `doctor` asks Telegram. Never `getUpdates`, which would end a running listener's poll."""

from collections.abc import Callable

from outbox.base.section import Finding
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.telegram.api import Bot

PRIVACY = (
    "privacy mode is on: unless the bot is a group's admin, it hears only commands and replies to it there; "
    "for mentions, send /setprivacy to @BotFather and add the bot to the group again"
)


async def examine_bot(bot: Bot, senders: list[str], fault: Callable[[str], Finding]) -> list[Finding]:
    try:
        account = await bot.account()
    except Refusal as refusal:
        return [fault(refusal.code)]
    findings = [Finding(True, f"the token is that of @{account.username}"), await _webhook(bot, fault)]
    if not account.reads_groups:
        findings.append(Finding(True, PRIVACY))
    if not all(sender == "*" or sender.isdecimal() for sender in senders):
        fix = "a @name or a group's id matches nobody"
        findings.append(Finding(False, f"allow_from and moderators take numeric user ids; {fix}"))
    return findings


async def _webhook(bot: Bot, fault: Callable[[str], Finding]) -> Finding:
    try:
        webhook = await bot.call("getWebhookInfo")
    except Refusal as refusal:
        return Finding(True, f"could not tell whether a webhook is set ({refusal.code})")
    if isinstance(webhook, dict) and webhook.get("url"):
        return fault("webhook_set")
    return Finding(True, "no webhook is set")
