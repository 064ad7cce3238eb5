"""How a Python agent offers a file. Nothing else that it says makes the service open a path."""

import os
from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class File:
    """`File("report.pdf")`, or `File(data, name="report.pdf")`. The type is guessed from the name unless given."""

    source: str | os.PathLike[str] | bytes
    name: str = ""
    type: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.source, str | os.PathLike | bytes):
            raise TypeError("a file is a path or bytes")
        if not (isinstance(self.name, str) and isinstance(self.type, str)):
            raise TypeError("a file's name and type must be strings")
