"""A message as a program receives it, from a webhook or from a claim on a pull channel."""

from typing import Any

from outbox.transport import MessageType, Outgoing


def payload_type(message: Outgoing) -> str:
    """To a program, the removal of its placeholder is an ending with nothing to say."""
    return str(MessageType.CLEAR if message.type == MessageType.CLEANUP else message.type)


def payload_data(message: Outgoing, max_length: int | None = None) -> dict[str, Any]:
    text = message.part.get("text", "")
    preface = message.preface if max_length is None else message.preface[: max(max_length - len(text), 0)]
    extras: dict[str, Any] = {key: message.part[key] for key in ("draft", "activity") if key in message.part}
    if message.choices:
        extras["choices"] = message.choices
    return {
        "turn_id": message.turn_id,
        "delivery_id": message.delivery_id,
        "channel": message.channel,
        "conversation": message.conversation,
        "text": preface + text,
        "attachments": message.part.get("attachments", []),
        "part": message.index + 1,
        "parts": message.count,
        "final": message.final,
        "late": message.late,
        "context": message.context,
        **extras,
    }
