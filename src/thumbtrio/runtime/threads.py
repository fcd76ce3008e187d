"""Blocking work that is nearly always quick, but may hang with its disk."""

import threading
from collections.abc import Callable
from typing import TypeVar

import outcome
import trio

T = TypeVar("T")

_BLOCKING_SECONDS = 0.005
# Switching threads costs more than a quick call. Under load, calls wait this long to share one.
LINGER = 0.004


async def run_briefly(work: Callable[[], T]) -> T:
    """Like `trio.to_thread.run_sync`, but it blocks the event loop for the first 5 ms.

    Each of the work's small system calls releases the GIL. With the loop running, the two
    threads would trade the GIL back and forth, at more than the cost of the work itself.
    """
    results: list[outcome.Outcome[T]] = []
    unfinished = threading.Lock()

    def deliver(result: outcome.Outcome[T]) -> None:
        results.append(result)
        unfinished.release()

    await trio.lowlevel.checkpoint_if_cancelled()
    unfinished.acquire()
    trio.lowlevel.start_thread_soon(work, deliver)
    if not unfinished.acquire(timeout=_BLOCKING_SECONDS):
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(unfinished.acquire)
    return results[0].unwrap()
