"""Play an operator's part in the admin."""

from django.contrib.auth.models import Group, User
from django.test import Client

TURNS, DELIVERIES, CHANNELS = "/admin/turns/turn/", "/admin/outbox/deliveryrecord/", "/admin/outbox/channel/"


def member(group=None, name=None):
    user = User.objects.create_user(name or group or "nobody", is_staff=True)
    user.groups.set(Group.objects.filter(name=group))
    client = Client()
    client.force_login(user)
    return client


def agree(client, page):
    return client.post(page.context["button"].url(), {"job": page.context["job"]}, follow=True)


def act(client, path):
    return agree(client, client.get(path))
