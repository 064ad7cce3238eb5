"""What `doctor` asks Telegram. Never `getUpdates`, which would end a running listener's poll."""

from outbox.base.section import Finding
from raven_reliability.channels.answers import Refusal
from raven_reliability.channels.telegram.api import Bot

PRIVACY = (
    "privacy mode is on: unless the bot is a group's admin, it hears only commands and replies to it there; "
    "for mentions, send /setprivacy to @BotFather and add the bot to the group again"
)


async def examine_bot(bot: Bot, senders: list[str]) -> list[Finding]:
    try:
        account = await bot.account()
    except Refusal as refusal:
        fix = "copy bot_token again from @BotFather" if refusal.status == 401 else "check bot_token and api_url"
        return [Finding(False, f"Telegram did not accept the token ({refusal.code}); {fix}")]
    findings = [Finding(True, f"the token is that of @{account.username}"), await _webhook(bot)]
    if not account.reads_groups:
        findings.append(Finding(True, PRIVACY))
    if not all(sender == "*" or sender.isdecimal() for sender in senders):
        fix = "a @name or a group's id matches nobody"
        findings.append(Finding(False, f"allow_from and moderators take numeric user ids; {fix}"))
    return findings


async def _webhook(bot: Bot) -> Finding:
    try:
        webhook = await bot.call("getWebhookInfo")
    except Refusal as refusal:
        return Finding(True, f"could not tell whether a webhook is set ({refusal.code})")
    if isinstance(webhook, dict) and webhook.get("url"):
        return Finding(False, "a webhook is set, so polling is refused; call the Bot API's deleteWebhook")
    return Finding(True, "no webhook is set")
