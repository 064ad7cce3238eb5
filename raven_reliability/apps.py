from django.apps import AppConfig
from django.db.backends.signals import connection_created

from raven_reliability import turnstile


class RavenReliabilityConfig(AppConfig):
    name = "raven_reliability"

    def ready(self) -> None:
        connection_created.connect(turnstile.install)
