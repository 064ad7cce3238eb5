"""What Slack's codes mean, and what to do about each."""

from outbox.base.causes import Cause

BAD_APP_TOKEN = "bad_app_token"  # Slack's own codes do not say which of the two tokens they mean

CAUSES = (
    Cause(
        "invalid_auth not_authed not_allowed_token_type",
        "Slack refuses the bot's token",
        "Copy the Bot User OAuth Token (xoxb-…) from OAuth & Permissions.",
        "bot_token",
    ),
    Cause(
        "token_revoked token_expired account_inactive",
        "The bot's token was revoked or has expired, or the app was removed",
        "Reinstall the app, and copy the new Bot User OAuth Token (xoxb-…) from OAuth & Permissions.",
        "bot_token",
    ),
    Cause(
        BAD_APP_TOKEN,
        "Slack refuses the app-level token",
        "Make one (xapp-…) with `connections:write` under Basic Information, and turn on Socket Mode.",
        "app_token",
    ),
    Cause(
        "missing_scope login_page",
        "The app lacks a scope",
        "Add the one that `raven-reliability doctor` names under OAuth & Permissions, and reinstall the app.",
    ),
    Cause(
        "no_permission accesslimited two_factor_setup_required",
        "The workspace's rules keep the app out",
        "Ask its admin to allow the app, and this host's address.",
    ),
    Cause("link_disabled", "Socket Mode was turned off", "Turn it on again in the app's settings."),
    Cause("warning refresh_requested", "Slack is renewing the socket", "Nothing."),
    Cause("ratelimited", "Slack is throttling the app", "Nothing: messages go out as its limit allows."),
    Cause(
        "fatal_error service_unavailable",
        "Slack has a fault of its own",
        "It is tried again. If this lasts, see Slack's status page.",
    ),
    Cause("internal_error", "Slack or the service had a fault", "If the service's log has a traceback, report it."),
    Cause(
        "not_in_channel is_archived restricted_action*",
        "The bot may not write in that channel",
        "Invite it or reopen the channel, and redeliver.",
    ),
    Cause("channel_not_found thread_not_found", "The channel or thread is gone", "Withdraw what was meant for it."),
    Cause(
        "stray_post",
        "A reply landed outside its thread, and could not be deleted",
        "It is tried again. If this lasts, delete that post in Slack.",
    ),
)
