"""What a run can say to the service before its ending. Every kind of agent has the same verbs.

A pull worker posts them to its lease. A runner in the worker passes them to its `Line`.
"""

import json
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from pydantic import BaseModel, Field, computed_field, field_validator, model_validator

from outbox.base.content import MAX_TEXT_BYTES, Attachments, Code, Id, Opaque, Strict, Text, tail
from outbox.base.inlined import as_draft
from turns.runners.messages import Said, as_prompt

if TYPE_CHECKING:  # it imports Django, which a Python agent's process must not
    from outbox.base.files import Files

MAX_DRAFT_LENGTH = 32_000
MAX_ACTIVITY_LENGTH = 200
MAX_RESULT_DEPTH = 100  # near 255, it could be stored but not passed on


class Taken(BaseModel):
    id: str = Field(description="The id that was in the call's path.")


class LeaseStatus(Taken):
    cancelled: bool = Field(False, description="The turn was stopped, so stop working on it.")
    expires_in: float = Field(0, description="Seconds until the lease lapses, unless it is renewed.")
    deadline_in: float = Field(0, description="Seconds left of the agent's `deadline_seconds`.")
    waiting: int = Field(0, description="How many messages `take` would give.")


class Took(Taken):
    items: list[Said] = Field(description="They are part of this run from now on.")

    @computed_field(description="The items as one text.")  # type: ignore[prop-decorator]
    @property
    def prompt(self) -> str:
        return as_prompt(self.items)


class Emitted(Taken):
    repeated: bool = Field(description="This run had used the key already, so nothing new is said.")


class StepStatus(Taken):
    done: bool = Field(description="The step has ended before, so do not do it again.")
    result: Any = Field(None, description="What it ended with, if it is `done`.")


Answer = TypeVar("Answer", bound=Taken)


class Verb(Strict, Generic[Answer]):
    """Each is harmless to repeat."""

    @property
    def size(self) -> int:
        """The characters that it gives the outbox to split and store."""
        return 0


class Start(Verb[LeaseStatus]):
    """Effects may begin once this is answered."""

    handle: Opaque = Field(None, description="What finds this run again. A later claim has mode `resume` and this.")


class Renew(Verb[LeaseStatus]):
    """Keep the lease. A new handle implies `start`. In mode `answer`, a handle confirms the answer."""

    handle: Opaque = Field(None, description="What finds this run again. A later claim has mode `resume` and this.")
    wait: float = Field(0, ge=0, le=30, description="Seconds to wait for a message that `take` would give.")


class Take(Verb[Took]):
    """Merge into this run the messages that its sender has written since. The same key gives the same messages.

    They are the run's from the commit on. So never abandon a `Take`: name what the agent did not get as `unread`.
    """

    key: Id = Field(description="Use a new one for each new look.")


class Draft(Verb[Taken]):
    """Show the whole text so far, or what the run is doing. What is left out stays as it was, and "" clears it.

    It is answered at once. The latest wins, and is stored about once a second.
    """

    text: Text | None = Field(None, description=f"Only its last {MAX_DRAFT_LENGTH:,} characters are shown.")
    activity: Text | None = Field(None, description=f"One line. It is cut at {MAX_ACTIVITY_LENGTH} characters.")

    @field_validator("text")
    @classmethod
    def keep_the_end(cls, text: str | None) -> str | None:
        return text and tail(as_draft(text), MAX_DRAFT_LENGTH)

    @field_validator("activity")
    @classmethod
    def keep_one_line(cls, activity: str | None) -> str | None:
        return activity and " ".join(activity[:MAX_ACTIVITY_LENGTH].split())


class Emit(Verb[Emitted]):
    """Say something before the ending, once for each key in a run."""

    key: Id = Field(description="Your id for these words, which makes a repeat harmless.")
    text: Text = Field(description="What to say.")
    attachments: Attachments = Field((), description="Stored files, each by its `id`, or references.")

    @model_validator(mode="after")
    def says_something(self) -> Self:
        if not (self.text.strip() or self.attachments):
            raise ValueError("needs text that is not blank, or an attachment")
        return self

    @property
    def size(self) -> int:
        return len(self.text)


class Notify(Emit):
    """As `Emit`, but the words are the service's own, and go out as a notice. The API has no route for it."""


class BeginStep(Verb[StepStatus]):
    """The step's effect may begin once this is answered, unless it is `done`."""

    key: Id = Field(description="The same each time that this turn comes to this step.")
    name: Code | None = Field(None, description="A code that operators see. Without one, the sender sees the key.")
    safe: bool = Field(False, description="It does no harm to repeat, like a read or a call to a model.")


class EndStep(Verb[Taken]):
    """Store a step's result, which every later try gets in place of doing the step."""

    key: Id = Field(description="The key that the step began with.")
    result: Any = Field(None, description=f"Any JSON, up to 1 MiB and {MAX_RESULT_DEPTH} levels deep.")

    @field_validator("result")
    @classmethod
    def fits(cls, result: Any) -> Any:
        try:
            encoded = json.dumps(result, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        except (ValueError, RecursionError):
            raise ValueError("must not hold NaN or infinity, or be nested without end") from None
        if len(encoded.encode(errors="replace")) > MAX_TEXT_BYTES:
            raise ValueError("must be at most 1 MiB as JSON")
        level = [result]
        for _ in range(MAX_RESULT_DEPTH):
            level = [
                inner
                for outer in level
                if isinstance(outer, dict | list)
                for inner in (outer.values() if isinstance(outer, dict) else outer)
                if isinstance(inner, dict | list)
            ]
        if level:
            raise ValueError(f"must be at most {MAX_RESULT_DEPTH} levels deep")
        return result

    @property
    def size(self) -> int:
        return len(json.dumps(self.result))


class Hold(Verb[Taken]):
    """The agent refuses everyone, so give it no more turns until its runner's `probe` passes."""

    code: Code


class BlameHistory(Verb[Taken]):
    """The run is failing, and its history may be why. It starts afresh if that is `sure`, or happens twice in a row."""

    sure: bool


AnyVerb = Verb[Any]


class Line(Protocol):
    files: "Files"  # to read the run's attachments, and to store what it makes

    async def __call__(self, verb: Verb[Answer], /) -> Answer:
        """Return once the verb is committed, waiting out any outage. Raise `Fenced` if the lease has ended."""
