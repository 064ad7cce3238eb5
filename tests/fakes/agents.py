"""Python agents for real services. Each run leaves a line in a file of the data directory: its side effect."""

import logging
import os
import time
import warnings
from pathlib import Path

import psutil

from tests.harness.waiting import PATIENCE_SECONDS
from turns.runners.base import Question


def table(name="assistant", function="work", extra=""):
    return f'[agents.{name}]\nkind = "python"\ntarget = "{__name__}:{function}"\n{extra}\n'


def effects(service):
    """The text of every run that began, in order."""
    file = service.home / "effects"
    return file.read_text().splitlines() if file.exists() else []


def release(service, text):
    (service.home / f"released {text}").touch()


def work(run):
    """Say the text back. One that starts with "wait" waits for `release` first."""
    home = Path(os.environ["RAVEN_RELIABILITY_HOME"])
    with (home / "effects").open("a") as file:
        file.write(f"{run.text}\n")
    deadline = time.monotonic() + 20 * PATIENCE_SECONDS
    while run.text.startswith("wait") and not (home / f"released {run.text}").exists():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)
    return run.text


def risky(run):
    """Like `work`, but "die" kills its worker after the effect, and "ask" wants approval before it."""
    if run.text.startswith("ask") and run.mode == "run":
        return Question("Sure?", handle={"order": 7})
    said = work(run)
    if said == "die":
        psutil.Process().parent().parent().kill()  # its parent is the keeper
    return f"{run.original_text}: {said}, order {run.handle['order']}" if run.mode == "answer" else said


def blurt(run):
    """Put all that it was given into every diagnostic that Python has."""
    everything = repr(vars(run))
    for logger in ("some.library", "raven_reliability_plugin"):
        logging.getLogger(logger).error(everything)
    warnings.warn(everything, stacklevel=1)
    raise RuntimeError(everything) from ValueError(everything)
