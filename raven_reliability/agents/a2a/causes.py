"""What an A2A server's codes mean, and what to do about each."""

from outbox.base.causes import Cause

CAUSES = (
    Cause(
        "bad_answer http_3* http_404 http_405",
        "What answers at `url` does not speak A2A 1.0",
        "Correct it and reload.",
    ),
    Cause("a2a_32005", "The server does not take that type of content", "Have the sender send text."),
    Cause("a2a_*", "The server gave this JSON-RPC error", "Read its log, and check that it runs A2A 1.0."),
)
