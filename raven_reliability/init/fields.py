"""What a kind's fields say about its keys: whether to ask, in which words, and how to read an answer."""

from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from outbox.base.secret import Secret, SecretFiles
from outbox.base.section import Ask, Section
from outbox.transport import Transport
from raven_reliability.errors import SetupError
from turns.runners.base import Runner

OWNERS = "allow_from"  # it is learned after all other keys are known to work


def flag(group: str, key: str) -> str:
    return f"--{group.removesuffix('s')}-{key.replace('_', '-')}"


def marker(field: FieldInfo) -> Ask | None:
    return next((one for one in field.metadata if isinstance(one, Ask)), None)


def asked(kind: type[Section]) -> list[str]:
    """Those that are required or marked. What must be typed comes before a yes or no."""
    fields = {key: one for key, one in kind.model_fields.items() if key not in ("kind", "agent", OWNERS)}
    keys = [key for key, field in fields.items() if field.is_required() or marker(field)]
    return sorted(keys, key=lambda key: fields[key].annotation is bool)


def with_a_flag(kind: type[Section]) -> list[str]:
    """Those that are asked, and the others that not every agent or channel has."""
    common = (Runner if issubclass(kind, Runner) else Transport).model_fields
    return list(dict.fromkeys([*asked(kind), *(key for key in kind.model_fields if key not in common)]))


def is_secret(field: FieldInfo) -> bool:
    return Secret in (field.annotation, *get_args(field.annotation))


def value_of(field: FieldInfo, typed: str) -> Any:
    """As config.toml would hold it. Raises ValueError."""
    if not typed.isprintable() and (is_secret(field) or typed.encode(errors="replace").decode() != typed):
        raise ValueError("holds a character that cannot be stored; type it again")
    if get_origin(field.annotation) is list:
        return typed.replace(",", " ").split()
    if is_secret(field):
        return typed
    try:
        return TypeAdapter[Any](field.annotation or str).validate_python(typed)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def from_a_flag(field: FieldInfo, name: str, given: str) -> str:
    """Other users can read a command line, so a secret may come from a file, as @PATH."""
    if not (is_secret(field) and given.startswith("@")):
        return given
    try:
        return SecretFiles(Path()).read(given[1:]).strip() if given != "@-" else input().strip()
    except (OSError, EOFError) as error:
        raise SetupError(f"{name}: cannot read it ({getattr(error, 'strerror', 'no input')}).") from None
