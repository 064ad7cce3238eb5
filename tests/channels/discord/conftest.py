import pytest

from outbox.models import Message
from raven_reliability.channels.discord import catching_up, cursor, listening, posting
from tests.channels.discord import openapi
from tests.channels.discord.server import WORKING, Server


@pytest.fixture
def server(transactional_db, configure, monkeypatch):
    """It is configured, and its worker has not started."""
    monkeypatch.setattr(cursor, "APART_SECONDS", 0)
    monkeypatch.setattr(listening, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(catching_up, "READS_A_SECOND", 1000)
    with Server() as server:
        configure(server.toml())
        yield server
        server.stop()
    assert server.pings == []
    openapi.check(server.requests)


@pytest.fixture
def open_chat(server, configure):
    def open_chat(**options):
        configure(server.toml(**options))
        server.start().hear()
        return server

    return open_chat


@pytest.fixture
def chat(open_chat):
    return open_chat()


@pytest.fixture
def working(open_chat):
    """A turn that shows its reaction and its placeholder."""
    chat = open_chat(placeholder=0, drafts=False)
    chat.say()
    chat.run_until(lambda: Message.objects.filter(state="sent").count() == 2)
    assert (chat.seen(), chat.reactions(chat.general)) == ([WORKING], 1)
    return chat


@pytest.fixture
def late(server, monkeypatch):
    """Each resend comes after Discord has forgotten its nonce."""

    class Forgetful(dict):
        def __setitem__(self, nonce, post):
            pass

    monkeypatch.setattr(posting, "NONCE_SECONDS", 0)
    server.nonces = Forgetful()


@pytest.fixture(params=["by nonce", "by looking"])
def either_way(request):
    if request.param == "by looking":
        request.getfixturevalue("late")
