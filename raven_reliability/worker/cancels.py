"""This worker's tries at stopping the remote work of turns that have ended."""

import asyncio
import logging
from datetime import datetime
from functools import partial

from aiohttp import ClientSession
from django.conf import settings

from raven_reliability.worker.commits import Calls
from raven_reliability.worker.tasks import Tasks
from turns.lifecycle import remote_cancels
from turns.models import RemoteCancel

log = logging.getLogger("raven_reliability.worker")


def start_cancels(tasks: Tasks, calls: Calls, now: datetime) -> bool:
    if not (ours := [name for name, runner in settings.AGENTS.items() if runner.cancels and not runner.pulled]):
        return False
    cancels = remote_cancels.claim(remote_cancels.due(now).filter(agent__in=ours), now)
    tasks.start({cancel.id: partial(_try, cancel, calls) for cancel in cancels})
    return bool(cancels)


async def _try(cancel: RemoteCancel, calls: Calls, http: ClientSession) -> None:
    done, fields = False, {"turn": cancel.turn_id, "tries": cancel.tries}
    try:
        if cancel.tries <= remote_cancels.MAX_TRIES:
            runner = settings.AGENTS[cancel.agent]
            done = await asyncio.wait_for(runner.cancel(cancel.handle, http), remote_cancels.TRY_SECONDS)
    except Exception:
        log.exception("remote_cancel.failed", extra={"fields": fields})
    if not done and cancel.tries >= remote_cancels.MAX_TRIES:
        log.warning("remote_cancel.given_up", extra={"fields": fields})
    await calls(partial(remote_cancels.settle, cancel, done=done))
