from tests.agents.pull.conftest import service, spawn, work  # noqa: F401
