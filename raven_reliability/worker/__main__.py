"""The cluster's first process. Only `serve` starts it."""

import django

from raven_reliability import logs

logs.catch_the_uncaught()
django.setup()

from raven_reliability.worker.shift import run_cluster  # noqa: E402 - it needs the models

run_cluster()
