"""What iLink's codes mean, and what to do about each."""

from outbox.base.causes import Cause
from raven_reliability.channels.weixin.api import LOGIN_EXPIRED, NOT_NOW

CAUSES = (
    Cause(
        LOGIN_EXPIRED,
        "The bot's login has expired",
        "Run `raven-reliability login NAME`, and scan the code with Weixin.",
        "bot_token",
        replaces_secret=True,
    ),
    Cause(
        f"ret_{NOT_NOW}",
        "Weixin takes no more replies to that person for now",
        "Ask them to write to the bot again.",
    ),
    Cause(
        "ret_*",
        "Weixin refused the message with this number, which Tencent does not explain",
        "Check the person's id, and redeliver.",
    ),
    Cause("server_error", "Weixin has a fault of its own", "Nothing: it is tried again."),
    Cause("no_upload_url", "Weixin gave no address for a file", "Have the file sent anew."),
)
