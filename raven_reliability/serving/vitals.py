"""How a process shows `serve` that it is alive: it touches a file named after its id. This needs no database."""

import os
from contextlib import suppress
from pathlib import Path

FOLDER_VARIABLE = "RAVEN_RELIABILITY_VITALS"


def show_life() -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        with suppress(OSError):
            Path(folder, str(os.getpid())).touch()


def confirm(cue: str) -> None:
    """Say that this process has acted on a cue."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        with suppress(OSError):
            Path(folder, str(os.getpid())).write_text(cue)


def confirmed(folder: Path, pid: int) -> str:
    with suppress(FileNotFoundError):
        return (folder / str(pid)).read_text()
    return ""


def sign_off() -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        Path(folder, str(os.getpid())).unlink(missing_ok=True)


def read(folder: Path) -> dict[int, int]:
    """Each process's id, and a number that changes while it lives."""
    signs = {}
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):
            signs[int(file.name)] = file.stat().st_mtime_ns
    return signs
