"""What the agent asks of a person, as a question with choices. Each answers one call on the pipe, and no other."""

import asyncio
import difflib
import json
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from raven_reliability.work.acp.agent import PERMISSION, Json, withdrawn
from raven_reliability.work.acp.speech import updated
from turns.notices import Notices
from turns.runners.approvals import ALLOW, DENY, approval_text
from turns.runners.questions import MAX_CHOICE_LENGTH, MAX_CHOICES

NOTICES = Notices()
NOT_ASKED = "I could not put this question of the agent's to you, so it is going on without an answer:"
WAY_BACK_SECONDS = 5  # for an answer given at the last moment to be claimed


@dataclass(repr=False, eq=False)
class Request:
    method: str
    text: str
    refusal: Json
    choices: dict[str, Json] = field(default_factory=dict)  # each with its response
    free_field: str | None = None  # takes any words
    is_approval: bool = False
    tool_id: object = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    closes_at: float = 0
    # Cancelled if the agent takes its call back.
    response: asyncio.Future[Json] = field(default_factory=asyncio.Future)

    @property
    def seconds_left(self) -> float:
        """In which a person can answer."""
        answerable = (self.choices or self.free_field) and not self.response.done()
        return self.closes_at - time.monotonic() if answerable else 0

    @property
    def apology(self) -> str:
        """What to say if it is refused unasked."""
        return NOTICES.approval_denied if self.is_approval else f"{NOT_ASKED}\n\n{self.text}"

    def answer(self, words: str) -> bool:
        """False if the agent may have stopped waiting, and was refused although `words` are no refusal."""
        free = _accepted(self.free_field, words) if self.free_field else self.refusal
        response = self.choices.get(words, free)
        in_time = not self.response.done() and time.monotonic() < self.closes_at + WAY_BACK_SECONDS
        self._respond(response if in_time else self.refusal)
        return in_time or response == self.refusal

    def refuse(self) -> None:
        self._respond(self.refusal)

    def withdraw(self) -> None:
        self._respond(withdrawn(self.method))

    def _respond(self, response: Json) -> None:
        if not self.response.done():
            self.response.set_result(response)


def read_request(method: str, params: Json, tools: Mapping[str, Json]) -> Request:
    """It has neither choices nor a free field if it cannot be answered from a chat."""
    return _permission(params, tools) if method == PERMISSION else _form(method, params)


def _permission(params: Json, tools: Mapping[str, Json]) -> Request:
    """Ids and names differ by agent, so options go by their kind. One that would last is never chosen."""

    def of_kind(kind: str) -> list[tuple[str, Json]]:
        options = [one for one in params["options"] if one.get("kind") == kind]
        return [(one["name"], {"outcome": {"outcome": "selected", "optionId": one["optionId"]}}) for one in options]

    grants, denials = of_kind("allow_once"), of_kind("reject_once")
    refusal = denials[0][1] if denials else withdrawn(PERMISSION)
    tool_id = params["toolCall"].get("toolCallId")
    tool = updated(tools.get(tool_id, {}), params["toolCall"])  # the request may hold only what has changed
    if (params.get("_meta") or {}).get("raven.kind") == "question":
        return _with_choices(Request(PERMISSION, tool.get("title") or "?", refusal), grants)
    text = approval_text(NOTICES, "\n".join(_describe(tool)))
    request = Request(PERMISSION, text or "", refusal, is_approval=True, tool_id=tool_id)
    if not (grants and text):
        return request
    if len(grants) == 1:
        grants = [(ALLOW, grants[0][1])]
    return _with_choices(request, [*grants[: MAX_CHOICES - 1], (DENY, refusal)])


def _describe(tool: Json) -> Iterator[str]:
    """A title may be a summary, so the tool's input is shown too. Its command always stands by itself."""
    shown, has_diff = str(tool.get("title", "")), False
    if shown:
        yield shown
    for item in tool.get("content", []):
        match item:
            case {"type": "diff", "path": str(path), "newText": str(new)}:
                old, has_diff = item.get("oldText") or "", True
                changes = difflib.unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
                yield "\n".join(changes) or f"+++ {path}"
            case {"content": {"text": str(text)}}:
                if not all(line.removeprefix("$ ") in shown for line in text.splitlines()):
                    shown += text
                    yield text
    given = tool.get("rawInput", {})
    for key, value in (given if isinstance(given, dict) else {"input": given}).items():
        if key == "command" or not (has_diff or (key == "description" and str(value) in shown)):
            yield f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"


def _form(method: str, params: Json) -> Request:
    """A chat can fill in a form that has one field."""
    request = Request(method, str(params.get("message", "")).strip() or "?", {"action": "decline"})
    values: list[tuple[str, Any]]
    match list((params.get("requestedSchema") or {}).get("properties", {}).items()):
        case [(name, {"enum": list(listed)})]:
            values = [(str(one), one) for one in listed]
        case [(name, {"oneOf": list(listed)})]:
            values = [(str(one.get("title") or one["const"]), one["const"]) for one in listed]
        case [(name, {"type": "boolean"})]:
            values = [("Yes", True), ("No", False)]
        case [(name, {"type": "string"})]:
            request.free_field, values = name, []
        case _:
            return request
    return _with_choices(request, [(label, _accepted(name, value)) for label, value in values])


def _accepted(name: str, value: Any) -> Json:
    return {"action": "accept", "content": {name: value}}


def _with_choices(request: Request, options: list[tuple[str, Json]]) -> Request:
    """Names that would not do as buttons are listed in the text, and chosen by letter."""
    names = [" ".join(name.split()) for name, _ in options[:MAX_CHOICES]]
    fit = all(0 < len(name) <= MAX_CHOICE_LENGTH and name.isprintable() for name in names)
    if not fit or len({name.casefold() for name in names}) < len(names):
        letters = [chr(ord("A") + number) for number in range(len(names))]
        request.text += "".join(f"\n\n{letter}: {name}" for letter, name in zip(letters, names, strict=True))
        names = letters
    request.choices = {name: response for name, (_, response) in zip(names, options, strict=False)}
    return request
