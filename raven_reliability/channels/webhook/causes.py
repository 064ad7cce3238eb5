"""What a receiver's statuses mean, and what to do about each."""

from outbox.base.causes import Cause

CAUSES = (
    Cause("unreachable", "The receiver cannot be reached", "Check the channel's `url`, and that it is running."),
    Cause("http_401 http_403", "The receiver refuses our signature", "Give both ends the same secret.", "secret"),
    Cause("http_3* http_404 http_405", "The receiver takes no POST at the channel's `url`", "Correct it and reload."),
    Cause("http_400 http_422", "The receiver refused the message", "Mend it, and redeliver."),
    Cause("http_409 http_425 http_429", "The receiver asks us to wait", "Nothing: it is tried again."),
)
