import resource
from contextlib import ExitStack

import pytest

from tests.web.rig import CONFIG, dial


@pytest.fixture
def service(make_service):
    return make_service(CONFIG, lease_seconds=600).start("--only", "web")


@pytest.fixture
def send(service):
    """Open a connection, send these bytes, and leave it open."""

    def connect(data):
        client = stack.enter_context(dial(service))
        client.sendall(data)
        return client

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        yield connect
