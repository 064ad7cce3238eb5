"""The real settings, over an empty data directory. DATABASE_URL chooses the database, as it does for users."""

import atexit
import os
import shutil
import sys
import tempfile

sys.dont_write_bytecode = False  # or each test process of each run compiles every library anew
os.environ["RAVEN_RELIABILITY_HOME"] = tempfile.mkdtemp(prefix="raven-reliability-tests-")
atexit.register(shutil.rmtree, os.environ["RAVEN_RELIABILITY_HOME"], ignore_errors=True)

from raven_reliability.settings import *  # noqa: E402, F403
from raven_reliability.settings import DATABASES, HOME, INSTALLED_APPS  # noqa: E402

if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["TEST"] = {"NAME": str(HOME / "test.sqlite3")}  # a file, with real locks
else:
    DATABASES["default"]["TEST"] = {"NAME": f"raven_test_{os.getpid()}"}

INSTALLED_APPS = [*INSTALLED_APPS, "tests.harness"]  # for its `flush`
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
