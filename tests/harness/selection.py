"""Which tests run. A test is marked `slow` or `database` by the fixtures that it uses, so no list of tests is kept."""

import os

import pytest

# A fixture that starts a process belongs here, unless it is built on one of these.
STARTS_PROCESSES = {"make_service", "spawn", "here", "synapse", "browser", "user", "idle_rig"}
# pytest-django refuses a query from any test that has neither its marker nor `django_db_setup`.
USES_THE_DATABASE = {"db", "transactional_db", "django_db_setup", "make_service", "idle_rig"}

# A test with one of these marks needs that real program, which the variable names.
REAL_PROGRAMS = {"raven": "RAVEN_PYTHON", "hermes": "HERMES_COMMAND", "openclaw": "OPENCLAW_COMMAND"}

ON_POSTGRESQL = bool(os.environ.get("DATABASE_URL"))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the slow tests too")


def only_quick(config):
    """Whoever names tests, by a path, -k or -m, gets all that they named."""
    return not any(map(config.getoption, ("all", "file_or_dir", "keyword", "markexpr")))


@pytest.hookimpl(tryfirst=True)  # -m must see these marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if marks & {"hermes", "openclaw"}:
            item.add_marker("sqlite")  # they are long, and are about the agent
        if (STARTS_PROCESSES.intersection(item.fixturenames) or marks & REAL_PROGRAMS.keys()) and "quick" not in marks:
            item.add_marker("slow")
        if USES_THE_DATABASE.intersection(item.fixturenames) or marks & {"django_db", "postgresql"}:
            item.add_marker("database")
    if only_quick(config):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    for mark, variable in REAL_PROGRAMS.items():
        if item.get_closest_marker(mark) and not os.environ.get(variable):
            pytest.skip(f"needs {mark}: set {variable}, as docs/development.md says")
    if item.get_closest_marker("postgresql") and not ON_POSTGRESQL:
        pytest.skip("needs PostgreSQL: set DATABASE_URL, or see docs/development.md")
    if item.get_closest_marker("sqlite") and ON_POSTGRESQL:
        pytest.skip("is about SQLite, and DATABASE_URL is set")


def pytest_terminal_summary(terminalreporter, config):
    if only_quick(config):
        terminalreporter.write_line("These were the quick tests. Add --all to run the slow ones too.")
