"""One asyncio loop in one thread, for libraries that run on nothing else.

Trio stays in charge. The loop lives as long as an `open_bridge` block, and each of its tasks
belongs to the Trio task that waits for it in `Bridge.run`.
"""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, TypeVarTuple

import outcome
import trio

from thumbtrio.core.errors import Code, ServiceError

T = TypeVar("T")
Args = TypeVarTuple("Args")


class _Mailbox:
    """Calls for another thread, in order. A wake-up is costly, so a burst of calls shares one."""

    def __init__(self, wake: Callable[[Callable[[], None]], object]) -> None:
        self._wake = wake
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._woken = False

    def post(self, function: Callable[[*Args], object], *args: *Args) -> None:
        self._calls.append((function, args))
        if not self._woken:
            self._woken = True
            self._wake(self._deliver)

    def _deliver(self) -> None:
        self._woken = False  # First, so that a call posted from here on wakes the thread again.
        for _ in range(len(self._calls)):
            function, args = self._calls.popleft()
            function(*args)


class Bridge:
    """Calls between Trio and asyncio, in both directions.

    `to_asyncio(function, *args)` and `to_trio(function, *args)` have the other thread call a
    plain function soon. Calls keep their order, and must neither block nor raise.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.to_asyncio = _Mailbox(loop.call_soon_threadsafe).post
        self.to_trio = _Mailbox(trio.lowlevel.current_trio_token().run_sync_soon).post

    async def run(self, function: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Await an asyncio function. Cancelling cancels its task, and waits for that to end.

        A call that finishes in spite of the cancellation returns its result, so nothing is lost.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        caller = trio.lowlevel.current_task()
        task: asyncio.Task[T]
        raise_cancelled: Callable[[], object] | None = None

        async def call() -> T:
            return await function(*args)

        def start() -> None:
            nonlocal task
            task = self.loop.create_task(call())
            task.add_done_callback(
                lambda done: self.to_trio(trio.lowlevel.reschedule, caller, outcome.Value(done))
            )

        def abort(raise_cancel: Callable[[], object]) -> trio.lowlevel.Abort:
            nonlocal raise_cancelled
            raise_cancelled = raise_cancel
            self.to_asyncio(lambda: task.cancel())
            return trio.lowlevel.Abort.FAILED

        self.to_asyncio(start)
        done: asyncio.Task[T] = await trio.lowlevel.wait_task_rescheduled(abort)
        if done.cancelled():
            if raise_cancelled:
                raise_cancelled()
            raise ServiceError(Code.UNAVAILABLE, "the connection closed during the call")
        return done.result()


@asynccontextmanager
async def open_bridge() -> AsyncIterator[Bridge]:
    """Leaving the block cancels whatever a library left on the loop, and ends the thread."""
    loop = asyncio.new_event_loop()
    bridge = Bridge(loop)
    ended = trio.Event()

    def run_loop() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop):
                loop.run_forever()
        finally:
            bridge.to_trio(ended.set)

    thread = threading.Thread(target=run_loop, name="asyncio bridge", daemon=True)
    thread.start()
    try:
        yield bridge
    finally:
        bridge.to_asyncio(loop.stop)
        with trio.CancelScope(shield=True):
            await ended.wait()
        thread.join()
