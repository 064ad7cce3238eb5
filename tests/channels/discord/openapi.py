"""Hold the calls that the stand-in served against Discord's OpenAPI description, which DISCORD_OPENAPI names."""

import json
import os
import re
from functools import cache
from pathlib import Path

import jsonschema_rs

DESCRIPTION = os.environ.get("DISCORD_OPENAPI")


@cache
def description():
    return json.loads(Path(DESCRIPTION).read_text())


def _closed(schema):
    """Discord ignores a key that it does not know, so its description would let a misspelt one pass."""
    return {"additionalProperties": False} | schema if "properties" in schema else schema


@cache
def _validator(schema):
    schemas = description()["components"]["schemas"]
    schemas = {name: _closed(one) if "Request" in name else one for name, one in schemas.items()}
    return jsonschema_rs.Draft202012Validator(json.loads(schema) | {"components": {"schemas": schemas}})


def _faults(value, schema):
    return [error.message[:300] for error in _validator(json.dumps(schema)).iter_errors(value)]


def faults_of(call):
    """Of our request, and of the stand-in's answer."""
    for template, path in description()["paths"].items():
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/@]+)", template)
        if (found := re.fullmatch(f"/api/v10{pattern}", call.path)) and (operation := path.get(call.method.lower())):
            break
    else:
        return ["no such operation"]
    parameters = {one["name"]: one["schema"] for one in (*path.get("parameters", ()), *operation.get("parameters", ()))}
    faults = [] if {"BotToken": []} in operation["security"] else ["not for bots"]
    for name, value in (found.groupdict() | call.query).items():
        schema = parameters.get(name, {"not": {}})
        faults += _faults(int(value) if schema.get("type") == "integer" else value, schema)
    if body := operation.get("requestBody"):
        faults += _faults(call.body, body["content"]["application/json"]["schema"])
    elif call.body is not None:
        faults.append("takes no body")
    if call.files:
        fields = body["content"]["multipart/form-data"]["schema"]["allOf"][-1]["properties"]
        faults += [f"no field {name}" for name in call.files if name not in fields]
    if call.status == 200:
        faults += _faults(call.answer, operation["responses"]["200"]["content"]["application/json"]["schema"])
    return faults


def check(calls):
    if DESCRIPTION:
        faults = {(call.name, fault) for call in calls for fault in faults_of(call)}
        assert not faults, faults
