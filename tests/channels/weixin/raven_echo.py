"""Run by Raven's own Python: its Weixin adapter logs in, and sends back each message with its files."""

import asyncio
import sys

from raven.channels.adapters.weixin.channel import WeixinChannel
from raven.config.schema import WeixinConfig


async def main(url, folder, count):
    channel = WeixinChannel(WeixinConfig(base_url=url, cdn_base_url=url, state_dir=folder))
    heard = asyncio.Queue()
    channel.intake.set_submit(heard.put)
    polling = asyncio.create_task(channel.start())
    for _ in range(int(count)):
        request = await heard.get()
        await channel.send(request.source.chat_id, request.text, [file.path for file in request.media])
    polling.cancel()
    await channel.stop()


asyncio.run(main(*sys.argv[1:]))
