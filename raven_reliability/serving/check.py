"""Check config.toml for a reload, as a start would. Only `serve` runs this, and goes on supervising meanwhile."""

import json
import sys
from typing import Any

import django
from django.conf import settings

from raven_reliability import logs
from raven_reliability.errors import SetupError


def check() -> dict[str, Any]:
    django.setup()
    from raven_reliability.serving import startup  # it needs the models

    if not settings.CONFIG_SOURCE.text.strip():  # as an editor leaves it for a moment
        raise SetupError(f"{settings.CONFIG_PATH} is missing or empty.")
    startup.check_config()
    return {"source": vars(settings.CONFIG_SOURCE), "release": startup.release()}


logs.catch_the_uncaught()
try:
    verdict = check()
except SetupError as error:
    verdict = {"refusal": str(error)}
with open(int(sys.argv[1]), "w") as file:  # not standard output, to which an agent's import may print
    json.dump(verdict, file)
