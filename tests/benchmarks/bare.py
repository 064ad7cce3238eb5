"""The least that an endpoint can do to store a message durably: no middleware, no token, one insert."""

import django
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.urls import path

from raven_reliability.settings import DATABASES

settings.configure(DATABASES=DATABASES, ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="unused")
django.setup()

from ninja import NinjaAPI, Schema, Status  # noqa: E402 - it reads the settings


class Stored(models.Model):
    conversation = models.TextField()
    message_id = models.TextField(unique=True)
    text = models.TextField()

    class Meta:
        app_label = "bare"


class Message(Schema):
    conversation: str
    message_id: str
    text: str


api = NinjaAPI()


@api.post("/turns", response={201: int})
def store(request, body: Message):
    return Status(201, Stored.objects.create(**body.dict()).pk)


with connection.schema_editor() as editor:
    editor.create_model(Stored)
urlpatterns = [path("api/v1/", api.urls)]
application = get_wsgi_application()
