"""What every table of config.toml has in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from aiohttp import ClientSession
from pydantic import AfterValidator, ConfigDict, Field
from yarl import URL

from outbox.base.causes import Cause, Causes
from outbox.base.content import Strict
from outbox.base.secret import Secret

TEN_YEARS = 10 * 365 * 86400


def check_url(written: str) -> str:
    try:
        url = URL(written)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or " " in written:
        raise ValueError("must be a URL that starts with http:// or https://")
    return written


HttpUrl = Annotated[str, AfterValidator(check_url)]
Seconds = Annotated[float, Field(gt=0, le=TEN_YEARS)]
Delay = Annotated[float, Field(ge=0, le=TEN_YEARS)]


@dataclass(frozen=True)
class Finding:
    """What `doctor` prints. If something is wrong, `text` says how to mend it. It never quotes a secret."""

    ok: bool
    text: str
    code: str = ""  # if `text` only explains this code


@dataclass(frozen=True)
class Ask:
    """In a field's annotation, it has `init` ask for that key. A required key is asked for anyway, by its name."""

    question: str = ""
    suggestion: str = ""
    has_choices: bool = False  # which its section's `choices` gives. Every other required key must come before it
    make: Callable[[], str] | None = None  # in place of asking


class Section(Strict):
    # Strict, so that `replay_safe = "no"` is an error instead of a guess.
    model_config = ConfigDict(strict=True)

    # What the codes of a channel or an agent mean. A kind puts its own before those that it inherits.
    causes: ClassVar[Causes] = ()

    def cause_of(self, code: str) -> Cause:
        return next(cause for cause in self.causes if cause.covers(code))

    def fault(self, code: str) -> Finding:
        cause = self.cause_of(code)
        where = f" It goes in `{cause.secret}`." if cause.secret and not cause.replaces_secret else ""
        return Finding(False, f"{cause.meaning} ({code}). {cause.remedy}{where}", code)

    def problems(self) -> Iterator[tuple[str, str]]:
        """Yield (key, fix) for whatever would fail once we run, such as a secret that is not set."""
        for key, value in self:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Secret) and (problem := item.problem()):
                    yield key, problem

    async def examine(self, http: ClientSession) -> list[Finding]:
        """Try the other end for `doctor`, without any effect on it. Network errors may be left to the caller."""
        return []

    async def choices(self, key: str, http: ClientSession) -> list[str]:
        """What the other end offers for a key that `init` is about to ask for."""
        return []
