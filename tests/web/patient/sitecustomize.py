"""With this folder on its PYTHONPATH, a service waits for a locked row for as long as a test may take."""

from django.db.backends.signals import connection_created


def be_patient(**_):
    from outbox.db import transitions

    transitions.PATIENCE_SECONDS = 600


connection_created.connect(be_patient)
