from django.contrib import admin
from django.urls import path
from django.views.generic import RedirectView

from raven_reliability import health, hooks, metrics
from raven_reliability.admin import hide_the_task_tables
from raven_reliability.api import api

hide_the_task_tables()

urlpatterns = [
    path("api/v1/", api.urls),
    path("admin/", admin.site.urls),
    path("hooks/<str:channel>", hooks.receive),
    path("metrics", metrics.expose),
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("", RedirectView.as_view(url="/admin/")),
]
