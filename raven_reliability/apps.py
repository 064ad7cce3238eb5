from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, post_save, pre_save

from raven_reliability.databases import postgresql, turnstile


class RavenReliabilityConfig(AppConfig):
    name = "raven_reliability"

    def ready(self) -> None:
        from raven_reliability.admin.accounts import end_old_logins, remove_first_password  # both import models
        from raven_reliability.admin.groups import create_groups

        connection_created.connect(turnstile.install)
        connection_created.connect(postgresql.install)
        post_migrate.connect(create_groups)
        pre_save.connect(end_old_logins, "auth.User")
        post_save.connect(remove_first_password, "auth.User")
