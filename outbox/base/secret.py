"""A credential in the configuration, written in place, as `{ env = "NAME" }` or as `{ file = "PATH" }`."""

import json
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic_core import core_schema

LARGEST_FILE_BYTES = 64 * 1024


@dataclass(repr=False)
class SecretFiles:
    """The files that one configuration names. Each is read once, so a later change to it waits for a reload."""

    folder: Path = field(default_factory=Path)  # for relative paths
    texts: dict[str, str] = field(default_factory=dict)

    def path(self, name: str) -> Path:
        return self.folder / os.path.expanduser(name)

    def read(self, name: str) -> str:
        if name not in self.texts:
            path = self.path(name)
            status = path.stat()
            if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE_BYTES:
                raise OSError(0, "Not a small, ordinary file")
            data = path.read_bytes()
            self.texts[name] = data.decode(json.detect_encoding(data), "replace")  # which drops any byte order mark
        return self.texts[name]


class Secret:
    """One that is missing is a problem only when asked about, so that commands which send nothing need no secrets."""

    def __init__(self, value: str = "", env: str = "", if_empty: str = "is empty", file: Path | None = None) -> None:
        self._value, self._if_empty = value, if_empty
        self.env, self.file = env, file

    def __repr__(self) -> str:
        return "Secret()"

    def reveal(self) -> str:
        return (os.environ.get(self.env, "") if self.env else self._value).strip()

    def problem(self) -> str | None:
        if not self.reveal():
            name = self.env if self.env.isupper() and self.env.isidentifier() else "that it names"  # or a pasted secret
            return f"the environment variable {name} is not set; export it" if self.env else self._if_empty
        if not (self.reveal().isascii() and self.reveal().isprintable()):
            return "holds a line break or a character outside ASCII; paste it again"
        return None

    @classmethod
    def parse(cls, written: object, files: SecretFiles | None = None) -> Self:
        match written:
            case str():
                return cls(written)
            case {"env": str(name), **rest} if name and not rest:
                return cls(env=name)
            case {"file": str(name), **rest} if name and name.isprintable() and not rest:
                path = (files := files or SecretFiles()).path(name)
                try:
                    return cls(files.read(name), if_empty="the file that it names is empty", file=path)
                except OSError as error:
                    return cls(if_empty=f"the file that it names cannot be read ({error.strerror})", file=path)
        raise ValueError('must be a string, { env = "NAME" } or { file = "PATH" }')

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(lambda written, info: cls.parse(written, info.context))
