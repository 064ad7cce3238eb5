"""Replaces Django's `flush`, which follows each test that commits and spends most of its time remaking permissions."""

from django.core.management.commands import flush
from django.db import connection

MADE_BY_MIGRATE = {"django_content_type", "auth_permission", "auth_group", "auth_group_permissions"}


class Command(flush.Command):
    def handle(self, **_):
        tables = sorted(set(connection.introspection.django_table_names()) - MADE_BY_MIGRATE)
        connection.ops.execute_sql_flush(connection.ops.sql_flush(self.style, tables))
