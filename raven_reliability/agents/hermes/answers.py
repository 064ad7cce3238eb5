"""A run's output as a reply."""

import re
from pathlib import PureWindowsPath

from outbox.base.content import MAX_ID_LENGTH, MAX_REFERENCE_LENGTH, Attached
from turns.runners.base import Failure, Reply
from turns.runners.spool import within_limit

# How hermes offers a file. Code is matched first, so that a tag in it stays as it is.
MEDIA = re.compile(
    r"```.*?```|`[^`\n]*`|(?<!\w)MEDIA:[ \t]*(?P<quote>[\"'`])?"
    r"(?P<place>(?:https?://|~?/|[A-Za-z]:[\\/])(?(quote)[^\n\"'`]+|\S*[^\s.,;:!?)]))(?(quote)(?P=quote))",
    re.DOTALL,
)
# hermes calls a run completed although it gave up on its model, and puts the error's text in place of the answer.
GAVE_UP = (
    "I apologize, but I encountered repeated errors: ",
    "I apologize, but I encountered an error while processing",
)
NOTHING = ("", "(empty)")


def as_reply(output: str | None) -> Reply | Failure:
    """A path never becomes a reference: a sender can have the model write any, and an adapter might open it."""
    if output is None or output.strip() in NOTHING:
        return Failure("empty_answer")
    if output.startswith(GAVE_UP):
        return Failure("agent_failed")
    files: dict[str, Attached] = {}

    def note(found: re.Match[str]) -> str:
        if not (place := found["place"]) or len(place) > MAX_REFERENCE_LENGTH:
            return found[0]
        if place.startswith("http"):
            files[place] = {"url": place}
            return ""
        files[place] = {"name": PureWindowsPath(place).name[-MAX_ID_LENGTH:] or "file", "missing": "kept_by_agent"}
        return f"`{place}`"

    text = MEDIA.sub(note, output)
    return Reply(text.strip() if files else text, within_limit(list(files.values())))
