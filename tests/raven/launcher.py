"""Run by Raven's interpreter: the real launcher, with python-telegram-bot pointed at our stand-in."""

import os
import pkgutil

from telegram.ext import ApplicationBuilder

from raven_reliability.bridge.command import main

if __name__ == "__main__":
    token = ApplicationBuilder.token
    ApplicationBuilder.token = lambda builder, value: token(builder, value).base_url(os.environ["TELEGRAM_URL"])
    if missing := os.environ.get("RAVEN_LACKS"):
        owner, _, name = missing.rpartition(".")
        delattr(pkgutil.resolve_name(owner), name)
    main()
