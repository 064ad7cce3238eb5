"""What a code means, and what an operator can do about it. Each kind of channel or agent lists its own."""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Cause:
    """Its words go into the admin, `status`, `doctor`, the alerts and the runbook. Backticks mark what is typed."""

    codes: str  # with spaces between them. A `*` stands for any ending
    meaning: str  # one sentence, without its full stop
    remedy: str  # NAME stands for the channel's or the agent's name
    secret: str = ""  # the key of the secret that has to be replaced
    replaces_secret: bool = False  # the remedy itself does that

    def covers(self, code: str) -> bool:
        return any(fnmatchcase(code, pattern) for pattern in self.codes.split())


# The first that covers a code explains it.
Causes = tuple[Cause, ...]
