from django.urls import path
from django.views.generic import RedirectView

from raven_reliability.admin.site import site
from raven_reliability.web import errors, health, hooks, metrics
from raven_reliability.web.api import api

urlpatterns = [
    path("api/v1/", api.urls),
    path("admin/", site.urls),
    path("hooks/<str:channel>", hooks.receive),
    path("metrics", metrics.expose),
    path("healthz", health.alive),
    path("readyz", health.ready),
    path("", RedirectView.as_view(url="/admin/")),
]
handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.server_error
