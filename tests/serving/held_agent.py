"""In a worker, this import waits while the file `held` exists. That keeps a reload half done."""

import os
from pathlib import Path

import psutil

from tests.harness.waiting import until

if any(parent.name() == "raven-workers" for parent in psutil.Process().parents()):
    until(lambda: not Path(os.environ["RAVEN_RELIABILITY_HOME"], "held").exists())


def answer(run):
    return run.text
