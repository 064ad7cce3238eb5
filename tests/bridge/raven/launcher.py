"""Run by Raven's interpreter: the gateway's own process, with python-telegram-bot pointed at our stand-in."""

import asyncio
import os
import pkgutil

from telegram.ext import ApplicationBuilder

from raven_reliability.bridge.boot import boot


async def linger(_):
    """Closing MCP servers can take a while, and Raven's channels listen until after that."""
    print("Lingering", flush=True)
    while os.path.exists("linger"):
        await asyncio.sleep(0.02)


if __name__ == "__main__":
    token = ApplicationBuilder.token
    ApplicationBuilder.token = lambda builder, value: token(builder, value).base_url(os.environ["TELEGRAM_URL"])
    if missing := os.environ.get("RAVEN_LACKS"):
        owner, _, name = missing.rpartition(".")
        delattr(pkgutil.resolve_name(owner), name)
    if os.path.exists("linger"):
        pkgutil.resolve_name("raven.agent.loop:AgentLoop").close_mcp = linger
    boot()
