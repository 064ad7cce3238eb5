"""What a homeserver's codes mean, and what to do about each."""

from outbox.base.causes import Cause

CAUSES = (
    Cause(
        "M_UNKNOWN_TOKEN M_MISSING_TOKEN http_401",
        "The homeserver refuses the bot's access token",
        "Log the bot in again for a new one.",
        "access_token",
    ),
    Cause(
        "M_USER_DEACTIVATED M_USER_LOCKED M_USER_SUSPENDED",
        "The bot's account is deactivated, locked or suspended",
        "Ask the homeserver's admin to restore it.",
    ),
    Cause("M_CONSENT_NOT_GIVEN", "The bot has not accepted the homeserver's terms", "Log in as it, and accept them."),
    Cause("M_RESOURCE_LIMIT_EXCEEDED", "The homeserver is over one of its limits", "Tell its admin."),
    Cause(
        "M_UNRECOGNIZED http_200 http_3* http_404 http_405",
        "What answers at `homeserver` is not a homeserver",
        "Set it to the address of the client API, without `/_matrix`, and reload.",
    ),
    Cause(
        "M_LIMIT_EXCEEDED",
        "The homeserver is throttling the bot",
        "Nothing, or ask its admin to raise the bot's rate limit.",
    ),
    Cause("M_FORBIDDEN", "The bot may not write in that room", "Invite it or raise its power level, and redeliver."),
    Cause("M_TOO_LARGE", "A file or message is over the homeserver's limit", "Have something smaller sent."),
    Cause("room_upgraded", "The room was replaced by one that the bot is not in", "Invite it to the new room."),
    Cause("room_encrypted encrypted", "The room or file is encrypted", "Withdraw, and use a room without encryption."),
    Cause("too_many_rounds", "A file was held back, as two bots keep answering each other", "Stop the other bot."),
)
