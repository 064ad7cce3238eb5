import pytest

from tests.agents.pull.conftest import service, spawn, work  # noqa: F401
from tests.work.acp_rig import Rig


@pytest.fixture
def acp(make_service, receiver, spawn, tmp_path):  # noqa: F811
    return Rig(make_service, receiver, spawn, tmp_path)
