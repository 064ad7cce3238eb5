"""Where a delivery goes: what Discord keeps in its `context`. And its ids, each of which holds a time."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from outbox.transport import Outgoing

ID = "[0-9]{1,20}"
EPOCH_SECONDS = 1_420_070_400
TIME_SHIFT = 22  # above this bit, an id counts milliseconds

Snowflake = Annotated[str, Field(pattern=f"^{ID}$")]


class Place(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    channel: Snowflake  # a direct chat, a server's channel or a thread. It is the conversation too
    guild: Snowflake | None = None
    parent: Snowflake | None = None  # the channel that a thread is in
    message: Snowflake | None = None  # the person's, which we react and reply to
    posted: Snowflake | None = None  # our latest post for it

    @classmethod
    def of(cls, message: Outgoing) -> Self:
        """Raises ValueError. A proactive message needs no context."""
        return cls.model_validate({"channel": message.conversation} | message.context)


def snowflake(value: Any) -> str:
    """Ids go into paths, so nothing else may pass for one."""
    if not re.fullmatch(ID, value):
        raise ValueError("not an id")
    return str(value)


def first_id_at(instant: datetime) -> int:
    return int((instant.timestamp() - EPOCH_SECONDS) * 1000) << TIME_SHIFT


def made_at(id: str) -> datetime:
    return datetime.fromtimestamp((int(id) >> TIME_SHIFT) / 1000 + EPOCH_SECONDS, UTC)


def seconds_between(earlier: str, later: str) -> float:
    return (made_at(later) - made_at(earlier)).total_seconds()
