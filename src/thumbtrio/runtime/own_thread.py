"""A Trio run in a thread of its own, where it takes neither a host's SIGINT nor its loop."""

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

import outcome
import trio

from thumbtrio.runtime.tasks import ungrouped

T = TypeVar("T")


class OwnThread(Generic[T]):
    """Every method is for other threads. `on_end` is the last thing that the thread calls."""

    def __init__(
        self, main: Callable[[], Awaitable[T]], on_end: Callable[[], object] = lambda: None
    ) -> None:
        self._main, self._on_end = main, on_end
        self._thread = threading.Thread(target=self._host, name="thumbtrio")
        self._scope = trio.CancelScope()
        self._lock = threading.Lock()
        self._token: trio.lowlevel.TrioToken | None = None
        self._early_calls: list[Callable[[], object]] = []
        self._ended = threading.Event()  # An interrupted `join` can mark a live thread as stopped.

    def start(self) -> None:
        self._thread.start()

    def call_soon(self, function: Callable[[], object]) -> None:
        """In the run, unless it is over. `function` must neither block nor raise."""
        with self._lock, suppress(trio.RunFinishedError):
            if self._token:
                self._token.run_sync_soon(function)
            else:
                self._early_calls.append(function)

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether the run has ended."""
        return self._ended.wait(timeout)

    def close(self) -> None:
        """Cancel the run, if it is not over, and block until its thread has ended."""
        self.call_soon(self._scope.cancel)
        if self._thread.is_alive():
            self._ended.wait()
            self._thread.join()

    def result(self) -> T:
        """Of a run that ended by itself."""
        return self._outcome.unwrap()

    def _host(self) -> None:
        self._outcome: outcome.Outcome[T] = outcome.capture(trio.run, self._run)
        self._ended.set()
        self._on_end()

    async def _run(self) -> T:
        with self._lock:
            self._token = trio.lowlevel.current_trio_token()
        for function in self._early_calls:
            function()
        with self._scope, ungrouped():
            return await self._main()
        raise RuntimeError("the run was cancelled")
