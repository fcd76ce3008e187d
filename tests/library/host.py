"""A program that uses the library, and exits with a message if that disturbs it.

python -m tests.library.host CALL FOLDER
"""

import gc
import logging
import os
import resource
import signal
import sys
import threading
import warnings
from pathlib import Path

import psutil
import trio

import thumbtrio
from thumbtrio.storage.folder.mounts import mounted_disks


def state():
    return {
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "logging": (logging.root.level, [*logging.root.handlers], logging.getLoggerClass()),
        "levels": {n: each.level for n, each in loggers().items() if getattr(each, "level", 0)},
        "warnings": ([*warnings.filters], warnings.showwarning),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook),
        "process": (os.getcwd(), {**os.environ}, resource.getrlimit(resource.RLIMIT_NOFILE)),
        "descriptors": psutil.Process().num_fds(),
        "children": psutil.Process().children(),
        "threads": [thread for thread in threading.enumerate() if "Trio" not in thread.name],
    }


def loggers():
    return logging.root.manager.loggerDict


async def watch_until_all_are_heard_of(folder):
    left, shutdown = {path.name for path in folder.glob("*.jpg")}, trio.Event()

    def on_change(event):
        left.discard(event["data"]["source"])
        if not left:
            shutdown.set()

    await thumbtrio.watch(folder, size=16, on_change=on_change, shutdown=shutdown)


def main(call, folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A parent may have it ignored.
    mounted_disks()  # The process keeps one descriptor for the mount table.
    before, handlers = state(), set()
    signal.signal(signal.SIGALRM, lambda *_: handlers.add(signal.getsignal(signal.SIGINT)))
    try:
        if call == "watch":
            trio.run(watch_until_all_are_heard_of, Path(folder))
        else:
            signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
            thumbtrio.sync(folder, size=16)
            thumbtrio.status(folder)
    except KeyboardInterrupt:
        print("interrupted")
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    assert handlers <= {signal.default_int_handler}, "SIGINT was taken over for a while"
    changes = {name: (before[name], now) for name, now in state().items() if now != before[name]}
    sys.exit(f"changed {changes}" if changes else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
