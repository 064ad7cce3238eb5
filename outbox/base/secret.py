"""A credential in the configuration, written in place or as `{ env = "NAME" }`."""

import os
from typing import Any, Self

from pydantic_core import core_schema


class Secret:
    """Read from the environment only when used, so that commands which send nothing need no secrets."""

    def __init__(self, value: str = "", env: str = "") -> None:
        self._value = value
        self.env = env

    def __repr__(self) -> str:
        return "Secret()"

    def reveal(self) -> str:
        return (os.environ.get(self.env, "") if self.env else self._value).strip()

    def problem(self) -> str | None:
        if not self.reveal():
            name = self.env if self.env.isupper() and self.env.isidentifier() else "that it names"  # or a pasted secret
            return f"the environment variable {name} is not set; export it" if self.env else "is empty"
        if not (self.reveal().isascii() and self.reveal().isprintable()):
            return "holds a line break or a character outside ASCII; paste it again"
        return None

    @classmethod
    def parse(cls, written: object) -> Self:
        match written:
            case str():
                return cls(written)
            case {"env": str(name), **rest} if name and not rest:
                return cls(env=name)
        raise ValueError('must be a string or { env = "NAME" }')

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(cls.parse)
