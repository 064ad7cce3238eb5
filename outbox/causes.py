"""The codes that any kind of channel can give."""

from outbox.base.causes import Cause

CAUSES = (
    Cause(
        "unreachable",
        "The other end cannot be reached",
        "Check the channel's address, the network, DNS, the certificate and any proxy.",
    ),
    Cause(
        "timeout connection_lost disconnected truncated http_408",
        "The other end answers too slowly, or drops the connection",
        "It is tried again. If this lasts, check the network and any proxy.",
    ),
    Cause("http_5*", "The other end has a fault of its own", "It is tried again. If it is yours, read its log."),
    Cause(
        "paced rate_limited http_429",
        "Messages come faster than the platform takes them",
        "Nothing: they go out as its limit allows.",
    ),
    Cause("http_401 http_403", "The other end refuses our credentials", "Check the channel's secret and address."),
    Cause("http_407", "The proxy refuses our credentials", "Correct `HTTPS_PROXY` or `HTTP_PROXY`, and restart."),
    Cause(
        "http_3* http_404 http_405 unreadable_answer",
        "What answers at the channel's address is not its platform",
        "Correct the address and reload.",
    ),
    Cause("http_410", "The destination is gone", "Withdraw what was meant for it."),
    Cause(
        "gave_up",
        "It was tried until `give_up_after_seconds` had passed",
        "Redeliver, once the channel works again.",
    ),
    Cause(
        "outcome_unknown",
        "The platform never confirmed it, so it may have been shown",
        "Look in the chat before you redeliver.",
    ),
    Cause(
        "lapsed stalled",
        "Whoever was sending it died or froze, and did not report in time",
        "It is tried again. If this lasts, read the log of `serve` or of the adapter.",
    ),
    Cause(
        "cannot_look cannot_tell not_shown_yet",
        "A look in the chat did not settle whether an earlier try arrived",
        "If this lasts, check that the bot may read the chat's history.",
    ),
    Cause(
        "unreadable_context",
        "The channel cannot read the conversation's id or `context`",
        "Patch the context through the API and redeliver, or withdraw.",
    ),
    Cause(
        "backlog_full",
        "The channel has `max_waiting_turns` unstarted turns",
        "Mend its agent, raise `concurrency`, or run `raven-reliability cancel --channel NAME --state accepted`.",
    ),
    Cause(
        "conversation_locked",
        "A database session holds a lock on one of the channel's conversations",
        "Find it in `pg_stat_activity`, and end it.",
    ),
    Cause("replaced", "Another worker has taken over the listening", "Nothing."),
    Cause("internal_error", "The service itself has a fault", "Read the traceback in its log, and report it."),
    Cause("store_full", "The file store had no room for a file", "Raise `max_store_mib`, or lower `text_days`."),
    Cause(
        "too_large http_413",
        "A file or message is over `max_file_mib`, or over the other end's own limit",
        "Raise the limit, or have something smaller sent.",
    ),
    Cause("empty", "The file is empty, and the platform takes no empty file", "Mend the agent."),
    Cause("upload_failed", "Several uploads of the file broke off", "Check the network and any proxy."),
    Cause("too_many", "One message had too many files", "Have fewer sent at once."),
    Cause("unreadable", "The agent offered a path that is no readable file, or broken base64", "Mend the agent."),
    Cause("gone", "The agent named a file that is erased, or belongs to another conversation", "Mend the agent."),
    Cause("*", "The platform or the adapter gave this code", "Look it up in their documentation."),
)
