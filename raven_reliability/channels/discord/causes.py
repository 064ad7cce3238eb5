"""What Discord's codes mean, and what to do about each."""

from outbox.base.causes import Cause

CAUSES = (
    Cause(
        "bad_token",
        "Discord refuses the bot's token",
        "Make a new one with Reset Token, under Bot in the Developer Portal.",
        "bot_token",
    ),
    Cause(
        "disallowed_intents",
        "The Message Content intent is off, so Discord refuses to connect",
        "Turn it on under Bot in the Developer Portal, and reload.",
    ),
    Cause(
        "too_many_sessions session_start_limit",
        "The bot has begun too many sessions today",
        "Find what restarts the service, or what else uses the token. It connects again by itself.",
    ),
    Cause("sharding_required", "The bot is in too many servers for one connection", "Take it out of some, and reload."),
    Cause(
        "invalid_shard invalid_api_version invalid_intents",
        "Discord refuses the way that we connect",
        "Upgrade the service. If it is the latest, report this.",
    ),
    Cause(
        "reconnect invalid_session no_answer closed_*",
        "Discord ended the connection, or stopped answering on it",
        "It is made again. If this lasts, check the network and Discord's status page.",
    ),
    Cause(
        "missing_access missing_permissions thread_locked thread_archived",
        "The bot may not write in that channel or thread",
        "Let it back in, and redeliver. `raven-reliability doctor` names any permission that its role lacks.",
    ),
    Cause(
        "cannot_message_user",
        "The person takes no direct messages from the bot",
        "Redeliver once they allow them, or withdraw.",
    ),
    Cause("unknown_channel", "The channel or thread is gone", "Withdraw what was meant for it."),
    Cause(
        "blocked_by_automod harmful_link",
        "Discord refused the words",
        "Change the server's rule and redeliver, or withdraw.",
    ),
    Cause("discord_*", "Discord gave the error of this number", "Look it up among Discord's JSON error codes."),
)
