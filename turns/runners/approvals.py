"""The question that asks a sender to approve what an agent is about to do."""

import re
import unicodedata

from django.conf import settings

from turns.runners.base import Question

ALLOW, DENY = "Allow once", "Deny"
LONGEST_SHOWN = 20_000


def approval_question(command: str, reason: str, expires_in: float) -> Question | None:
    """None if there is no command to show, or too much: nobody may approve what they have not seen."""
    if not command.strip() or len(command) + len(reason) > LONGEST_SHOWN:
        return None
    text = "\n\n".join([settings.NOTICES.approval, *(verbatim(part) for part in (command, reason) if part.strip())])
    return Question(text, choices=(ALLOW, DENY), only_choices=True, expires_in=expires_in)


def verbatim(text: str) -> str:
    """A code block that the text cannot close, with an escape for each character that would hide or reorder others."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{''.join(map(_visible, text))}\n{fence}"


def _visible(character: str) -> str:
    hides = character not in "\n\t" and unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return character.encode("unicode_escape").decode() if hides else character
