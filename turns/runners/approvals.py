"""The question that asks a sender to approve what an agent is about to do."""

import re
import unicodedata
from typing import Protocol

from django.conf import settings

from turns.runners.base import Question

ALLOW, DENY = "Allow once", "Deny"
LONGEST_SHOWN = 20_000
# hermes and OpenClaw mask whatever looks like a secret before they show a command, even if it is itself a command.
MASK = re.compile(r"\*\*\*|\S{6}(?:\.\.\.|…)\S{4}")
LINES_CUT = ("[REDACTED PRIVATE KEY]", "…redacted…")  # in place of all that stood between a key's first and last line


class Sentences(Protocol):
    @property
    def approval(self) -> str: ...

    @property
    def approval_masked(self) -> str: ...


def approval_question(command: str, reason: str, expires_in: float) -> Question | None:
    text = approval_text(settings.NOTICES, command, reason)
    return Question(text, choices=(ALLOW, DENY), only_choices=True, expires_in=expires_in) if text else None


def approval_text(notices: Sentences, command: str, reason: str = "") -> str | None:
    """None if the command cannot be shown: nobody may approve what they have not seen."""
    if not command.strip() or len(command) + len(reason) > LONGEST_SHOWN or any(cut in command for cut in LINES_CUT):
        return None
    shown = [verbatim(part) for part in (command, reason) if part.strip()]
    return "\n\n".join([notices.approval, *shown, *([notices.approval_masked] if MASK.search(command) else [])])


def verbatim(text: str) -> str:
    """A code block that the text cannot close, with an escape for each character that would hide or reorder others."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{''.join(map(_visible, text))}\n{fence}"


def _visible(character: str) -> str:
    hides = character not in "\n\t" and unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return character.encode("unicode_escape").decode() if hides else character
