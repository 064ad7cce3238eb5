"""Choose what an agent is told of the thread above a message."""

from collections.abc import Sequence

from raven_reliability.channels.chat import ChatTransport
from turns.intake.incoming import About, Quote

MOST_MESSAGES = 20
MOST_BYTES = 16 * 1024


def thread_context(transport: ChatTransport, written: Sequence[Quote], *, more: bool = False, us: str = "") -> About:
    """`written` is oldest first, and `more` says that the thread has messages before those. `us` is our own id.

    Quoting does not disarm words, so a stranger's stay out: posting in their thread is no quote of them.
    """
    others = {*transport.context_from, us} - {""}
    trusted = [one for one in written if transport.allows(one.sender) or one.sender in others]
    kept: list[Quote] = []
    room = MOST_BYTES
    for quote in reversed(trusted[-MOST_MESSAGES:]):
        if (size := len(quote.text.encode())) > room:
            if not kept:  # an alert that is too long is still worth its beginning
                text = quote.text.encode()[:room].decode(errors="ignore")
                kept, more = [quote.model_copy(update={"text": text})], True
            break
        kept.append(quote)
        room -= size
    return About(quotes=kept[::-1], omitted=more or len(kept) < len(written))
