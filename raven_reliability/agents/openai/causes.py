"""What the codes of a chat-completions server mean, and what to do about each."""

from outbox.base.causes import Cause

TRY = "`raven-reliability doctor --try NAME` shows the server's own words."

CAUSES = (
    Cause("no_credit", "The model's account has no credit left", "Add some at its provider."),
    Cause("unknown_model", "The server does not know the model", "Correct `model` and reload."),
    Cause(
        "http_3* http_404 http_405",
        "Nothing at the agent's `url` takes chat completions",
        "Correct it and reload. It usually ends in `/v1`.",
    ),
    Cause(
        "context_too_long",
        "The request is longer than the model takes",
        "Lower `history_turns`, or have the sender send /new.",
    ),
    Cause("content_filter cut_off_by_content_filter", "The provider's filter refused the words", "Nothing."),
    Cause("model_error http_400 http_422", "The server refused the request, or failed at it", TRY),
)
