import pytest

from outbox.models import Message
from raven_reliability.worker.loop import Loop
from tests.channels.slack.team import WORKING, Team


@pytest.fixture
def open_chat(transactional_db, configure, client):
    with Team() as chat:

        def open_chat(notices="", **options):
            configure(f"{notices}\n{chat.toml(**options)}")
            chat.client, chat.loop = client, Loop()
            if options.get("socket"):
                chat.run_until(lambda: chat.sockets)
            return chat

        yield open_chat
        chat.loop.drain(0)


@pytest.fixture
def chat(open_chat):
    return open_chat()


@pytest.fixture(params=["hook", "socket"])
def either_mode(open_chat, request):
    return open_chat(socket=request.param == "socket")


@pytest.fixture
def working(open_chat):
    """A turn that shows its reaction and its placeholder."""
    chat = open_chat(placeholder=0, drafts=False)
    chat.write()
    chat.run_until(lambda: Message.objects.filter(state="sent").count() == 2)
    assert (chat.shown("C1"), chat.reactions("C1")) == ([WORKING], 1)
    return chat
