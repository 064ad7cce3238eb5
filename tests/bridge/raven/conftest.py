import pytest

from tests.bridge.raven.rig import rig_in
from tests.conftest import DATABASE_URL


@pytest.fixture(scope="module")
def idle_rig(tmp_path_factory):
    """A gateway takes many seconds to start, so a file's tests share one, each in a chat of its own.

    Its log is gateway.log, in pytest's temporary folder.
    """
    with rig_in(tmp_path_factory.mktemp("raven"), postgres=DATABASE_URL) as rig:
        yield rig


@pytest.fixture(scope="module")
def rig(idle_rig):
    idle_rig.start()
    return idle_rig
