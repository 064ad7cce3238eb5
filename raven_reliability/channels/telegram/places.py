"""Where a message goes: a delivery's context, and a conversation's id."""

import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

NUMBER = "[0-9]{1,19}"
CONVERSATION = re.compile(rf"(?P<chat_id>-?{NUMBER})(?::(?P<topic_id>{NUMBER})|:dm:(?P<direct_topic_id>{NUMBER}))?")


class Place(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, hide_input_in_errors=True)

    chat_id: int
    topic_id: int | None = None
    direct_topic_id: int | None = None  # one subscriber's part of a channel's direct messages
    message_id: int | None = None  # the person's, which we react and reply to

    @classmethod
    def of(cls, conversation: str, context: dict[str, Any]) -> Self:
        """A proactive message needs no context. Raises ValueError if the two do not name a place."""
        found = CONVERSATION.fullmatch(conversation)
        named = {key: int(value) for key, value in found.groupdict().items() if value} if found else {}
        return cls.model_validate(named | context)

    @property
    def conversation(self) -> str:
        if self.direct_topic_id:
            return f"{self.chat_id}:dm:{self.direct_topic_id}"
        return f"{self.chat_id}:{self.topic_id}" if self.topic_id else str(self.chat_id)

    @property
    def is_group(self) -> bool:
        return self.chat_id < 0

    @property
    def is_direct(self) -> bool:
        return not self.is_group or bool(self.direct_topic_id)
