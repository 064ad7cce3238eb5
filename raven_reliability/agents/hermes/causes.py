"""What hermes's codes mean, and what to do about each."""

from outbox.base.causes import Cause

CAUSES = (
    Cause("http_401 http_403", "hermes refuses our key", "Use its `API_SERVER_KEY`.", "api_key"),
    Cause(
        "unreachable",
        "hermes cannot be reached",
        "Check `url`, and that `hermes gateway run` is running with `API_SERVER_ENABLED=true`.",
    ),
    Cause(
        "bad_answer http_3* http_404 http_405",
        "What answers at `url` does not answer as hermes does",
        "Set it to the address of hermes's API server, and reload.",
    ),
)
