"""Many calls in one request. Each goes to the view that would answer it alone, and they share its commits."""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any

import pydantic
from django.http import HttpRequest, HttpResponse
from ninja.errors import ValidationError
from pydantic import BaseModel, Field

from outbox.base.content import Strict
from outbox.base.errors import NotFound
from outbox.db.isolation import BATCH_SIZE
from outbox.db.lock_waits import patience
from raven_reliability.web.calls import VIEWS, DirectCall, direct_call
from raven_reliability.web.middleware import fault

log = logging.getLogger("raven_reliability.web")

PATIENCE_SECONDS = 0.1  # for a locked conversation, since the answers to the other calls wait meanwhile

AnswerError = Callable[[HttpRequest, Exception], HttpResponse]


class Call(Strict):
    path: str = Field(description=f"One of {', '.join(f'`{path}`' for path in VIEWS)}.")
    body: dict[str, Any] = Field({}, description="What would be posted there.")


class Calls(Strict):
    calls: list[Call] = Field(max_length=BATCH_SIZE, description="They are made at the same time, in no set order.")


class Answer(BaseModel):
    status: int = Field(description="The HTTP status that the call would have had by itself.")
    body: dict[str, Any] = Field(description="Its answer, or its error.")


class Answers(BaseModel):
    answers: list[Answer] = Field(description="One for each call, in their order.")


async def answer_all(request: HttpRequest, calls: list[Call], answer_error: AnswerError) -> list[dict[str, Any]]:
    async def answer(call: Call) -> dict[str, Any]:
        patience.set(PATIENCE_SECONDS)
        try:
            status, body = await _read(call).make(request)
        except Exception as error:
            return _failure(request, error, answer_error)
        return {"status": status, "body": body}

    return await asyncio.gather(*map(answer, calls))


def _read(call: Call) -> DirectCall:
    try:
        found = direct_call(call.path, lambda: call.body)
    except pydantic.ValidationError as error:
        problems = [{"loc": ["body", "body", *one["loc"]], "msg": one["msg"]} for one in error.errors()]
        raise ValidationError(problems) from None
    if not found:
        raise NotFound("path: a batch cannot carry this call")
    return found


def _failure(request: HttpRequest, error: Exception, answer_error: AnswerError) -> dict[str, Any]:
    try:
        response = answer_error(request, error)
    except Exception:  # a fault of ours in one call must not cost the others their answers
        log.exception("batch.call_failed")
        response = fault()
    return {"status": response.status_code, "body": json.loads(response.content)}
