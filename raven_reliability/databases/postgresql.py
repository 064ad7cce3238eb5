"""Connection settings for PostgreSQL."""

from typing import Any

import dj_database_url

from raven_reliability.errors import SetupError

LOCK_TIMEOUT_SECONDS = 5
# How long a frozen process can hold lanes. It is above the longest pause inside a transaction: rendering 1 MiB.
IDLE_IN_TRANSACTION_SECONDS = 8
WEB_CONNECTIONS = 12


def settings(url: str, *, pooled: bool) -> dict[str, Any]:
    """Only the web process pools: a pool does not survive the forks of a cluster."""
    try:
        database: dict[str, Any] = dict(dj_database_url.parse(url))
    except ValueError:
        database = {}
    if database.get("ENGINE") != "django.db.backends.postgresql":
        raise SetupError("DATABASE_URL must look like postgresql://user:password@host/name; unset it to use SQLite")
    options = {
        "connect_timeout": LOCK_TIMEOUT_SECONDS,
        # Notice a vanished server in seconds, not after the kernel's quarter of an hour.
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "tcp_user_timeout": 10_000,
        "prepare_threshold": 1_000_000,  # only outbox.sql prepares statements, and None would forbid it
        **database.get("OPTIONS", {}),
    }
    session = {
        "lock_timeout": f"{LOCK_TIMEOUT_SECONDS}s",
        "idle_in_transaction_session_timeout": f"{IDLE_IN_TRANSACTION_SECONDS}s",
        # The same for a client that freezes or vanishes in mid-result, when its transaction does not count as idle.
        "tcp_user_timeout": f"{IDLE_IN_TRANSACTION_SECONDS}s",
        "tcp_keepalives_idle": "5",
        "tcp_keepalives_interval": "2",
        "jit": "off",
        # A queue's statistics are always stale, and a plan made for an empty table would scan it once it is full.
        "enable_seqscan": "off",
        "enable_bitmapscan": "off",
        "enable_hashjoin": "off",
        "enable_mergejoin": "off",
        "plan_cache_mode": "force_generic_plan",  # planning a hot statement costs more than running it
    }
    options["options"] = " ".join(
        [*(f"-c {key}={value}" for key, value in session.items()), options.get("options", "")]
    )
    if pooled:
        # The pool's own back-off would go on for minutes after the server is back.
        options["pool"] = {"min_size": 2, "max_size": WEB_CONNECTIONS, "timeout": 5, "reconnect_timeout": 1}
    return database | {"OPTIONS": options, "CONN_MAX_AGE": 0 if pooled else None, "CONN_HEALTH_CHECKS": True}
