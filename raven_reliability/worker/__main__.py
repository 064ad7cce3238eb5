"""The cluster's first process. Only `serve` starts it."""

import os
import sys

import django

from raven_reliability import logs

# The claim on SQLite. A daemon that an agent starts must not inherit it, and keep the next worker out.
for descriptor in sys.argv[1:]:
    os.set_inheritable(int(descriptor), False)

logs.catch_the_uncaught()
django.setup()

from raven_reliability.worker.shift import run_cluster  # noqa: E402 - it needs the models

run_cluster()
