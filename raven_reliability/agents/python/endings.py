"""In the agent's process: turn what the function returned into the message that ends its call."""

import logging
from dataclasses import fields
from typing import Any

from pydantic import ValidationError

from raven_reliability.agents.python import wire
from turns.runners.base import Failure, NotSent, Question, Reply, Result, Run
from turns.runners.questions import checked

log = logging.getLogger("raven_reliability.agents")


def as_result(answer: Any, run: Run) -> Result:
    if answer is None or isinstance(answer, str):
        return Reply(answer or "")
    if not (isinstance(answer, Reply | Question | Failure) and _are_ids(answer.unread)):
        return Failure("bad_answer")
    if isinstance(answer, Question):
        _explain_refusal(answer, run)
    return Failure(str(answer.code), answer.unread) if isinstance(answer, Failure) else answer


def encode(lease_id: str, result: Result, unread: list[str]) -> bytes:
    """`unread` is added to those that the result names, however the call ends."""
    unread = [*getattr(result, "unread", ()), *unread]
    kind = next(kind for kind in (Reply, Question, Failure, NotSent) if isinstance(result, kind))
    try:
        given = {
            field.name: unread if field.name == "unread" else getattr(result, field.name) for field in fields(kind)
        }
        message = wire.encode("ended", lease_id, kind.__name__, given)
    except Exception:
        return wire.encode("ended", lease_id, "Failure", {"code": "bad_answer", "unread": unread})
    if len(message) > wire.MAX_LINE_BYTES:
        return wire.encode("ended", lease_id, "Failure", {"code": "answer_too_large", "unread": unread})
    return message


def _are_ids(unread: object) -> bool:
    return isinstance(unread, list | tuple | set) and all(isinstance(turn_id, str) for turn_id in unread)


def _explain_refusal(question: Question, run: Run) -> None:
    """The service will fail the turn with only a code. The function's author needs the rule, which quotes no text."""
    try:
        checked(question)
    except TypeError:
        problem = "handle: must be JSON"
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
    else:
        return
    log.error("agent.bad_question", extra={"fields": {"turn": run.turn_id, "problem": problem}})
