from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from raven_reliability.databases import postgresql, turnstile


class RavenReliabilityConfig(AppConfig):
    name = "raven_reliability"

    def ready(self) -> None:
        from raven_reliability.admin.groups import create_groups  # it imports models

        connection_created.connect(turnstile.install)
        connection_created.connect(postgresql.install)
        post_migrate.connect(create_groups)
