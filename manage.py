#!/usr/bin/env python
"""The same program as the `raven-reliability` command."""

from raven_reliability.cli import main

if __name__ == "__main__":
    main()
