"""Where a delivery goes: what Slack keeps in its `context`."""

import re
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from outbox.transport import Outgoing

TS = r"^[0-9]{1,11}(\.[0-9]{1,12})?$"
Ts = Annotated[str, Field(pattern=TS)]


class Place(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    channel: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    thread_ts: Ts | None = None
    ts: Ts | None = None  # the person's message
    posted_ts: Ts | None = None  # our latest post for it
    direct: bool = False
    team: str = Field("", max_length=64)
    bot: str = ""  # our user id when we heard it

    @classmethod
    def of(cls, message: Outgoing) -> Self:
        """Raises ValueError. A proactive message may name its place by its conversation alone."""
        context = message.context
        if not message.turn_id and context.keys() <= {"posted_ts"}:
            channel, _, thread_ts = message.conversation.partition(":")
            context = context | {"channel": channel, "thread_ts": thread_ts or None}
        return cls.model_validate(context)

    @property
    def is_reply(self) -> bool:
        """The person wrote in a thread that was there already."""
        return self.thread_ts not in (None, self.ts)

    @property
    def conversation(self) -> str:
        return self.channel if self.direct else f"{self.channel}:{self.thread_ts}"


def is_ts(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(TS, value) is not None


def instant(message: dict[str, Any]) -> Decimal:
    """A float would round two neighbouring messages into one."""
    return Decimal(message["ts"] if is_ts(message.get("ts")) else 0)
