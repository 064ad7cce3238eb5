"""Django's settings, all derived from the data directory and DATABASE_URL."""

import os
from pathlib import Path

from yarl import URL

from outbox.base.content import MAX_REQUEST_BYTES
from raven_reliability import logs
from raven_reliability.config import home, loading
from raven_reliability.config.schema import EVERY_ADDRESS
from raven_reliability.databases import postgresql, sqlite

HOME = home.location()
CONFIG_PATH = HOME / "config.toml"
# `serve` gives its processes the source that it checked, so that a restarted one never meets a half-made edit.
CONFIG_SOURCE: loading.Source = globals().get("CONFIG_SOURCE") or loading.read(CONFIG_PATH)
CONFIG = loading.load(CONFIG_PATH, CONFIG_SOURCE)

# What `turns` and `outbox` know of the configuration.
AGENTS = CONFIG.agents
CHANNELS = CONFIG.channels
NOTICES = CONFIG.notices
RETENTION = CONFIG.retention
FILES = CONFIG.files
LEASE_SECONDS = CONFIG.server.lease_seconds
SEND_TIMEOUT_SECONDS = CONFIG.server.send_timeout_seconds

SECRET_KEY = home.secret_key()
DEBUG = False
USE_I18N = False
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": postgresql.settings(url)
    if (url := os.environ.get("DATABASE_URL"))
    else sqlite.settings(HOME / "db.sqlite3")
}

INSTALLED_APPS = [
    "raven_reliability",
    "turns",
    "outbox",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_q",
    "ninja",
]
# In the web process, async views pass only through those that web/views.py names.
MIDDLEWARE = [
    "raven_reliability.web.middleware.SharedAnswers",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "raven_reliability.admin.middleware.Sessions",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "raven_reliability.admin.middleware.Authentication",
    "raven_reliability.admin.middleware.Messages",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "raven_reliability.web.urls"
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_REQUEST_BYTES

# A wheel carries the templates inside the package; a checkout has them beside it.
_package = Path(__file__).parent
_templates = _package / "templates" if (_package / "templates").is_dir() else _package.parent / "templates"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_templates],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
# The charts' bars, and the counts of logins. Apart, so that neither pushes the other out.
CACHES = {
    name: {
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "LOCATION": name,
        "OPTIONS": {"MAX_ENTRIES": 10_000},
    }
    for name in ("default", "logins")
}
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]
LOGIN_REDIRECT_URL = "/admin/"
CSRF_FAILURE_VIEW = "raven_reliability.web.errors.stale_form"

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", CONFIG.server.bind.rpartition(":")[0]]
CSRF_TRUSTED_ORIGINS: list[str] = []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = False
if CONFIG.server.public_url:
    _public = URL(CONFIG.server.public_url)
    ALLOWED_HOSTS.append(_public.host_subcomponent or "")
    CSRF_TRUSTED_ORIGINS = [str(_public.origin())]
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _public.scheme == "https"
elif CONFIG.server.host in EVERY_ADDRESS:
    ALLOWED_HOSTS = ["*"]

LOGGING_CONFIG = None
logs.configure("warning", CONFIG.server.log_format)

# Each value avoids a trap of django-q2's; docs/architecture.md lists them.
Q_CLUSTER = {
    "name": "raven-reliability",
    "broker_class": "raven_reliability.worker.shift.ShiftBroker",
    "workers": CONFIG.server.workers,
    "queue_limit": 1,
    "timeout": int(CONFIG.server.drain_seconds) + 60,
    "retry": int(CONFIG.server.drain_seconds) + 120,
    "recycle": 0,
    "daemonize_workers": False,
    "scheduler": False,
    "save_limit": -1,
    "guard_cycle": 0.25,
}
