"""`python -m tests.benchmarks.preload COUNT CONVERSATIONS ROUND CHANNEL`, in a service's environment."""

import os
import sys
from itertools import islice

import django
from django.db import connection

from outbox.db.sql import use_for_hot_paths
from raven_reliability.config import home
from tests.benchmarks.rig import message

os.environ["DJANGO_SETTINGS_MODULE"] = "raven_reliability.settings"
home.prepare(with_config=False)
django.setup()

from raven_reliability.serving.startup import prepare_database  # noqa: E402
from turns.intake.accepting import accept  # noqa: E402
from turns.intake.incoming import Incoming  # noqa: E402

count, conversations, round_number = map(int, sys.argv[1:4])
prepare_database()
connection.close()
use_for_hot_paths()
messages = (
    Incoming(**message(number, conversations) | {"message_id": f"{round_number}-{number}", "channel": sys.argv[4]})
    for number in range(count)
)
while batch := list(islice(messages, 200)):
    accept(batch)
