"""The web process: Django's application, and a heartbeat that says the API is answering."""

import logging
import threading
import time

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from raven_reliability import logs, vitals

log = logging.getLogger("raven_reliability.web")

logs.catch_the_uncaught()
application = get_wsgi_application()
get_resolver().check()  # imports every view now, instead of during the first request


def _keep_beating() -> None:
    from django.db import connection

    from outbox.errors import OUTAGE
    from turns.heartbeats import Pulse, Role, beat_seconds

    pulse = Pulse(Role.WEB)
    while True:
        vitals.show_life()
        try:
            pulse.beat()
        except OUTAGE:
            connection.close()
        except Exception:
            log.exception("heartbeat.failed")
            connection.close()
        time.sleep(beat_seconds())


threading.Thread(target=_keep_beating, name="heartbeat", daemon=True).start()
