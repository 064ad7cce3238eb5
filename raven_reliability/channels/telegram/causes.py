"""What Telegram's codes mean, and what to do about each."""

from outbox.base.causes import Cause

CAUSES = (
    Cause("bad_token", "Telegram refuses the bot's token", "Copy it again from @BotFather.", "bot_token"),
    Cause("http_404", "Telegram knows no such bot or address", "Check `api_url`, and then the token.", "bot_token"),
    Cause(
        "logged_out",
        "The bot was logged out of Telegram's server",
        "Point `api_url` at the server that it uses now, and reload.",
    ),
    Cause("another_poller", "Another program is polling with this bot's token", "Stop it, or give it its own bot."),
    Cause(
        "webhook_set",
        "A webhook is set, so Telegram refuses polling",
        "Call the Bot API's deleteWebhook: `curl https://api.telegram.org/bot<token>/deleteWebhook`.",
    ),
    Cause("bot_blocked", "The person has blocked the bot", "Redeliver once they unblock it, or withdraw."),
    Cause(
        "bot_removed no_rights topic_closed forbidden",
        "The bot may not write in that chat",
        "Let it back in, and redeliver.",
    ),
    Cause("chat_gone topic_gone chat_upgraded", "The chat or topic is gone", "Withdraw what was meant for it."),
    Cause("bad_request", "Telegram refused the message itself", "Withdraw it. If it happens again, report it."),
    Cause("over_20_mb", "Telegram gives a bot no file over 20 MB", "Have a smaller file sent."),
)
