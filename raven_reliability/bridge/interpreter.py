"""Find Raven's interpreter, and run our code in it."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from raven_reliability.errors import SetupError

FIX = "Name Raven's interpreter with --python."


def find(named: str | None) -> str:
    """Its links are not resolved: an environment's `python` is a link to one that has none of its packages."""
    if named:
        if not (python := shutil.which(os.path.expanduser(named))):
            raise SetupError(f"--python: there is no program {named}.")
        return os.path.abspath(python)
    if any(metadata.distributions(name="raven")):
        return sys.executable
    # uv and pipx put their commands in one folder, which a unit's PATH may lack.
    folders = [*os.get_exec_path(), os.path.dirname(sys.argv[0]), os.path.expanduser("~/.local/bin")]
    if not (raven := shutil.which("raven", path=os.pathsep.join(filter(None, folders)))):
        raise SetupError(f"There is no `raven` on PATH. {FIX}")
    if not (python := _interpreter_of(Path(raven).resolve())):
        raise SetupError(f"Cannot tell which Python runs {raven}. {FIX}")
    return python


def _interpreter_of(script: Path) -> str | None:
    if (script.parent.parent / "pyvenv.cfg").exists():  # where the first line may be a shell's, if the path is long
        return shutil.which(script.with_name("python").as_posix())
    with script.open("rb") as file:
        line = os.fsdecode(file.readline(4096))
    words = line[2:].split() if line.startswith("#!") else []
    return next((shutil.which(word) for word in words if Path(word).name.startswith("python")), None)


def command(python: str, *arguments: str) -> list[str]:
    return [python, "-P", str(Path(__file__).with_name("boot.py")), *arguments]


def enabled_adapters(python: str, arguments: list[str]) -> dict[str, int]:
    try:
        asked = subprocess.run(command(python, "--list-adapters", *arguments), capture_output=True, text=True)
    except OSError as error:
        raise SetupError(f"Cannot run {python}: {error.strerror}. {FIX}") from None
    try:
        return dict(json.loads(asked.stdout.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        raise SetupError(asked.stderr.strip() or f"{python} does not answer as Python does. {FIX}") from None
