"""The script that Raven's interpreter runs. It makes two of our packages importable there, and nothing else of ours.

Putting their folder on the path would bring our libraries along, in other versions than Raven has locked. PYTHONPATH
would also reach every command of Raven's shell tool.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

PACKAGES = ("outbox", "raven_reliability")


def load_our_packages() -> None:
    """They take the place of any copy that was once installed beside Raven."""
    for name in PACKAGES:
        spec = PathFinder.find_spec(name, [str(Path(__file__).parents[2])])
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def boot() -> None:
    load_our_packages()
    from raven_reliability.bridge.internals.hooks import check_version
    from raven_reliability.errors import SetupError

    try:
        check_version()  # first, since another Raven's environment may lack what the bridge imports
        from raven_reliability.bridge.process import main

        main()
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    boot()
