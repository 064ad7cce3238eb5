from django.apps import apps
from django.contrib import admin

admin.site.site_header = admin.site.site_title = "raven-reliability"
admin.site.site_url = None


def hide_the_task_tables() -> None:
    """They stay empty, and a schedule added there would name any function to run."""
    for model in apps.get_app_config("django_q").get_models():
        if admin.site.is_registered(model):
            admin.site.unregister(model)
