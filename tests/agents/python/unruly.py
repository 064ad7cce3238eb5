"""An agent that does whatever its message's first word names, and writes down each call as it begins."""

import asyncio
import ctypes
import multiprocessing
import os
import re
import resource
import signal
import socket
import stat
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from raven_reliability.client import LeaseLost
from tests.fakes import agents
from tests.harness.waiting import PATIENCE_SECONDS, until
from turns.runners.base import Failure, Question, Reply

LONG = 4 * PATIENCE_SECONDS
ODD = {
    "number": 7,
    "textless": Reply(None),
    "huge": "x" * 2**21,
    "vast": "\0" * 2**22,
    "unwritable": Question("Sure?", handle={1}),
    "refuse": Failure("no_stock"),
    "silent": None,
}


def note(name, *values):
    """Leave numbers for a test, which reads them with `noted`."""
    draft = Path(os.environ["RAVEN_RELIABILITY_HOME"], f"draft {os.getpid()} {name}")
    draft.write_text(" ".join(map(str, values or [os.getpid()])))
    draft.rename(draft.with_name(f"noted {name}"))


def noted(service, name):
    file = service.home / f"noted {name}"
    return [int(word) for word in file.read_text().split()] if file.exists() else []


def plain(run):
    note(run.text)
    agents.work(run)
    word = run.text.split()[0]
    return ODD[word] if word in ODD else globals().get(f"do_{word}", lambda _: run.text)(run)


def echo(run):
    return run.text


def killing(run):
    """Like `plain`, but "die" waits until "wait beside" has begun again, so as to take it along."""
    if run.text == "die":
        home = SimpleNamespace(home=Path(os.environ["RAVEN_RELIABILITY_HOME"]))
        until(lambda: agents.effects(home).count("wait beside") > min(agents.effects(home).count("die"), 2))
    return plain(run)


async def awaited(run):
    match run.text.split()[0]:
        case "wait" | "thread":
            return await asyncio.to_thread(plain, run)
        case "sleep":
            note(run.text)
            try:
                await asyncio.sleep(LONG)
            except asyncio.CancelledError:
                note(f"cancelled {run.text}")
                raise
        case "stubborn":
            note(run.text)
            for _ in range(2):
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(LONG)
        case "task":
            await asyncio.create_task(_exit_in_a_task())
        case "loop":
            return f"{os.getpid()} {id(asyncio.get_running_loop())}"
        case "emit":
            for said in do_emit(run, each=list):
                await said
            return "last"
    return plain(run)


async def _exit_in_a_task():
    sys.exit(1)


def do_history(run):
    return f"{run.history!r}"


def do_emit(run, each=lambda _: "last"):
    file = {"url": "https://files.example/1"}
    return each([run.emit("first", "k"), run.emit("first again", key="k"), run.emit("second", attachments=[file])])


def do_blank(run):
    with suppress(ValueError):
        return run.emit(" ")
    return "refused"


def do_late(run):
    until(Path(os.environ["RAVEN_RELIABILITY_HOME"], f"released {run.text}").exists)
    try:
        run.emit("too late")
    except LeaseLost:
        note("lease lost")


def do_raise(run):
    raise ValueError(run.context["secret"])


def do_exhaust(run):
    next(iter([]))


def do_exit(run):
    sys.exit(1)


def do_print(run):
    print('["ended", 1, 2]\nnot JSON')
    return repr(sys.stdin.read())


def do_pool(run):
    """Leaving the block terminates the pool's processes."""
    with multiprocessing.get_context(run.text.split()[1]).Pool(2) as pool:
        return " ".join(pool.map(_sender, [run, run]))


def _sender(run):
    return run.conversation


def do_terminate(run):
    statuses = set()
    for _ in range(20 if "fork" in run.text else 1):
        child = multiprocessing.get_context(run.text.split()[1]).Process(target=time.sleep, args=[LONG])
        child.start()
        child.terminate()
        child.join()
        statuses.add(child.exitcode)
    return repr(statuses)


def do_join(run):
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start()
    child.join()
    return repr(child.exitcode)


def do_subprocess(run):
    statuses = []
    for number in (signal.SIGTERM, signal.SIGINT):
        child = subprocess.Popen(["sleep", str(LONG)])
        child.send_signal(number)
        statuses.append(child.wait())
    return repr(statuses)


def do_fork(run):
    """Its children come back out of the function, one after trying to speak."""
    if not (first := os.fork()):
        sys.exit(3)
    if not (second := os.fork()):
        with suppress(RuntimeError):
            run.emit("from the child")
        return "from the child"
    return repr([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in (first, second)])


def do_sockets(run):
    """How many connections to the worker a child can write to, when forked and when run."""
    if not (child := os.fork()):
        os._exit(len(_lines()))
    script = f"import sys, {__name__} as unruly; sys.exit(len(unruly._lines()))"
    ran = subprocess.call([sys.executable, "-c", script], close_fds=False)
    return repr([len(_lines()), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), ran])


def _lines():
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if descriptor > 2 and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as end:
                    peer = int.from_bytes(end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4), sys.byteorder)
                if peer == int(os.environ["WORKER_PID"]):
                    found.append(descriptor)
    return found


def do_scribble(run):
    for descriptor in _lines():
        os.write(descriptor, b"not JSON\n")
    time.sleep(LONG)


def do_signal(run):
    os.killpg(0, signal.SIGTERM)
    return "still here"


def do_die(run):
    os._exit(0)


def do_segfault(run):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def do_killpg(run):
    os.killpg(0, signal.SIGKILL)


def do_regex(run):
    """It holds the interpreter's lock for years. The alarm is for a test that fails."""
    signal.alarm(LONG)
    note(f"spinning {run.text}")
    re.fullmatch(r"(a+)+", "a" * 64 + "b")


def do_block(run):
    threading.Event().wait(LONG)


do_thread = do_block


def do_family(run):
    """Start every kind of child, then do what the next word names."""
    sleep = ["sleep", str(LONG)]
    children = [subprocess.Popen(sleep).pid, subprocess.Popen(sleep, start_new_session=True).pid]
    children.append(int(subprocess.check_output(f"setsid {' '.join(sleep)} >/dev/null & echo $!", shell=True)))
    if not (forked := ctypes.PyDLL(None).fork()):  # as a C library would, unseen by Python
        ctypes.PyDLL(None).sleep(LONG)
        os._exit(0)
    note("family", os.getpid(), *children, forked)
    return globals()[f"do_{run.text.split()[1]}"](run)
