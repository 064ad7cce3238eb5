"""What /api/v1/docs says beyond the routes and their models: the token, an example of each body, and the errors."""

import json
from collections import defaultdict
from typing import Any

from django.conf import settings
from pydantic import BaseModel, Field

Json = dict[str, Any]

TOKEN = (
    "Use the `token` of a `[clients.NAME]` table in the service's `config.toml`, or the file or variable that it "
    "names. A new installation has `[clients.local]`, and `serve` prints where `config.toml` is. To add a client, "
    "write such a table with a long random `token` and its `channels` or `agents`, and run `raven-reliability reload`."
)
INTRODUCTION = """\
### Get a token

{token}

### Send a message

Press **Authorize** and paste the token. Then open `POST /api/v1/turns`, and press **Try it out** and **Execute**. Or:

```sh
curl {url}/api/v1/turns \\
  -H "Authorization: Bearer $TOKEN" -H "Content-Type: application/json" \\
  -d '{message}'
```

The examples use the channel `local`, which a new installation has, and a pull agent `coder`. `GET /api/v1/client` gives
the names that your token may use. On a pull channel such as `local`, `POST /api/v1/attempts` then gives the reply.

### Errors

An error is `{{"code", "detail"}}`, and each call lists its own. After a timeout, a 429 or a 503, repeat the request.
Apart from the claims and uploads, a repeated POST succeeds and changes nothing.
"""

# A body for each call. In this order they are the life of a turn.
EXAMPLES: dict[str, Json] = {
    "/turns": {"channel": "local", "conversation": "order-17", "message_id": "1", "text": "Where is my parcel?"},
    "/leases": {"agent": "coder", "wait": 5},
    "/leases/{id}/start": {"handle": {"job": 42}},
    "/leases/{id}/heartbeat": {},
    "/leases/{id}/take": {"key": "take-1"},
    "/leases/{id}/draft": {"text": "Your parcel", "activity": "Asking the carrier"},
    "/leases/{id}/emit": {"key": "looking", "text": "I am looking it up."},
    "/leases/{id}/begin-step": {"key": "track", "safe": True},
    "/leases/{id}/end-step": {"key": "track", "result": {"arrives": "Friday"}},
    "/leases/{id}/ask": {"key": "q1", "text": "Leave it with a neighbour?", "choices": ["Yes", "No"]},
    "/leases/{id}/complete": {"text": "It arrives on Friday."},
    "/leases/{id}/fail": {"code": "carrier_down"},
    "/turns/{id}/withdraw": {"runs": 1},
    "/turns/{id}/cancel": {"runs": 1},
    "/turns/{id}/retry": {"runs": 1},
    "/stops": {"agent": "coder"},
    "/deliveries": {"channel": "local", "conversation": "order-17", "key": "shipped", "text": "It has shipped."},
    "/deliveries/{id}/context": {"thread": "42"},
    "/attempts": {"channel": "local", "wait": 5},
    "/attempts/{id}/result": {"outcome": "sent"},
}
EXAMPLES["/batch"] = {"calls": [{"path": "/turns", "body": EXAMPLES["/turns"]}]}

Refusal = tuple[int, str, str]  # a status, a code and its cause

OF_ANY_CALL = [
    (401, "unauthorized", "The token is missing or unknown."),
    (503, "unavailable", "The database is away, or the service is busy. Repeat the request after `Retry-After`."),
]
NOT_FOUND = (404, "not_found", "What it names does not exist, or this token may not touch it.")
INVALID = (422, "invalid", "A field is missing, unknown, of the wrong type or over its limit.")
OF_A_BODY = [(400, "malformed", "The body is not JSON."), (413, "too_large", "The request is over 4 MiB."), INVALID]
FENCED = (409, "fenced", "Your claim has ended. Stop working on it.")
KEY_REUSED = (409, "key_reused", "The id or key was already used for something else.")
WRONG_STATE = (409, "wrong_state", "The present state does not allow this call.")
OF_ONE_CALL = {
    "POST /turns": [KEY_REUSED, (429, "backlog_full", "Too many turns wait. Repeat the request after `Retry-After`.")],
    "GET /turns": [NOT_FOUND, INVALID],
    "POST /turns/{id}/cancel": [WRONG_STATE],
    "POST /turns/{id}/retry": [WRONG_STATE],
    "POST /turns/{id}/withdraw": [WRONG_STATE],
    "POST /leases/{id}/begin-step": [KEY_REUSED, (422, "too_large", "The turn has too many steps.")],
    "POST /leases/{id}/end-step": [WRONG_STATE],
    "POST /deliveries": [KEY_REUSED],
    "PATCH /deliveries/{id}/context": [(422, "too_large", "The context would be over its limit after the merge.")],
    "POST /files": [
        (413, "too_large", "The file is over `max_file_mib`."),
        INVALID,
        (507, "store_full", "The store of files has no room for this one."),
    ],
}
IDS = {
    "turns": "The turn's `id`, from `POST /turns`.",
    "leases": "The lease's `id`, from `POST /leases`.",
    "stops": "The stop's `id`, from `POST /stops`.",
    "deliveries": "The delivery's `id`, from a turn's status or `POST /deliveries`.",
    "attempts": "The attempt's `id`, from `POST /attempts`.",
    "files": "The file's `id`, from an attachment or `POST /files`.",
}


class Error(BaseModel):
    code: str = Field(description="What went wrong, for a program.")
    detail: str = Field(description="The same for a person. It names the field, and never quotes its value.")


def complete(document: Json, prefix: str) -> None:
    server = settings.CONFIG.server
    url, message = (server.public_url or server.local_url).rstrip("/"), json.dumps(EXAMPLES["/turns"])
    document["info"]["description"] = INTRODUCTION.format(token=TOKEN, url=url, message=message)
    document["components"]["schemas"]["Error"] = Error.model_json_schema()
    for scheme in document["components"]["securitySchemes"].values():
        scheme["description"] = TOKEN
    for path, calls in document["paths"].items():
        for method, call in calls.items():
            _complete_call(call, method.upper(), path.removeprefix(prefix))


def _complete_call(call: Json, method: str, path: str) -> None:
    resource = path.split("/")[1]
    refusals = [*OF_ANY_CALL, *OF_ONE_CALL.get(f"{method} {path}", [])]
    if body := call.get("requestBody", {}).get("content", {}).get("application/json"):
        body["example"] = EXAMPLES[path]
        refusals += OF_A_BODY
    if (body and resource != "batch") or ("{id}" in path and resource != "stops"):  # a stop that is gone is done
        refusals.append(NOT_FOUND)
    if "{id}" in path and resource in ("leases", "attempts"):
        refusals.append(FENCED)
    for parameter in call["parameters"]:
        if parameter["in"] == "path":
            parameter["description"] = IDS[resource]
    call["responses"] = call["responses"] | _answers(refusals)


def _answers(refusals: list[Refusal]) -> dict[int, Json]:
    causes: dict[int, dict[str, str]] = defaultdict(dict)
    for status, code, cause in sorted(refusals):
        causes[status][code] = cause
    return {
        status: {
            "description": "\n\n".join(f"`{code}`: {cause}" for code, cause in codes.items()),
            "content": {
                "application/json": {
                    "schema": {"$ref": "#/components/schemas/Error"},
                    "example": {"code": min(codes), "detail": "…"},
                }
            },
        }
        for status, codes in causes.items()
    }
