from tests.agents.pull.conftest import service, spawn  # noqa: F401
