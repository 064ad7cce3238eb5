"""What a run can say to the service before its ending. Every kind of agent has the same verbs.

A pull worker posts them to its lease. A runner in the worker passes them to its `Line`.
"""

from typing import Any, Generic, Protocol, Self, TypeVar

from pydantic import BaseModel, Field, model_validator

from outbox.base.content import Attachments, Code, Id, Opaque, Strict, Text


class Taken(BaseModel):
    id: str


class LeaseStatus(Taken):
    cancelled: bool = False
    expires_in: float = 0
    deadline_in: float = 0


class Emitted(Taken):
    repeated: bool = Field(description="This run had used the key already, so nothing new is said.")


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


class Emit(Verb[Emitted]):
    """Say something before the ending, once for each key in a run."""

    key: Id
    text: Text
    attachments: Attachments = ()

    @model_validator(mode="after")
    def says_something(self) -> Self:
        if not (self.text.strip() or self.attachments):
            raise ValueError("needs text that is not blank, or an attachment")
        return self

    @property
    def size(self) -> int:
        return len(self.text)


class Hold(Verb[Taken]):
    """The agent refuses everyone, so give it no more turns until its runner's `probe` passes."""

    code: Code


class BlameHistory(Verb[Taken]):
    """The run is failing, and its history may be why. It starts afresh if that is `sure`, or happens twice in a row."""

    sure: bool


AnyVerb = Verb[Any]


class Line(Protocol):
    async def __call__(self, verb: Verb[Answer], /) -> Answer:
        """Return once the verb is committed, waiting out any outage. Raise `Fenced` if the lease has ended."""
