"""The web process: Django's application, and a heartbeat that says the API is answering."""

import logging
import threading
import time
from collections.abc import Iterable
from typing import Any

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from raven_reliability import logs, vitals

log = logging.getLogger("raven_reliability.web")

MOST_DISCARDED_MIB = 64

logs.catch_the_uncaught()
_django = get_wsgi_application()
get_resolver().check()  # imports every view now, instead of during the first request


def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    response = _django(environ, start_response)
    if response.status_code >= 400:
        # Most clients write the whole body before they read. Left unread, it turns our refusal into a broken pipe.
        for _ in range(MOST_DISCARDED_MIB):
            if not environ["wsgi.input"].read(1 << 20):
                break
    return response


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
