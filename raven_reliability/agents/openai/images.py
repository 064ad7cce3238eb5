"""Make files of the images that a model has written as `data:` URLs."""

from dataclasses import replace

from outbox.base.content import MAX_TEXT_BYTES
from outbox.base.files import Files
from outbox.base.http import Oversized
from outbox.base.inlined import encoded_in, without_images
from raven_reliability.agents.openai.wire import TOO_LARGE, Trouble
from turns.runners.base import Reply
from turns.runners.spool import Spool, within_limit


async def as_reply(answer: str | Trouble, spool: Spool, files: Files) -> Reply | Trouble:
    """The answer's text still has the spool's marks."""
    said = answer if isinstance(answer, str) else answer.text
    try:
        text = spool.restored(without_images(said), 2 * MAX_TEXT_BYTES)
    except Oversized:
        return TOO_LARGE
    if isinstance(answer, Trouble):
        return replace(answer, text=text)
    # A server may give the same image both in the text and beside it.
    found = {data: type for type, data in encoded_in(said)}
    images = within_limit([{"type": type, "data": data} for data, type in found.items()])
    stored = [await spool.store(files, "", one["type"], one["data"]) if "data" in one else one for one in images]
    return Reply(text.strip() if stored else text, stored)
