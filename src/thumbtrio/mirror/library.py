"""`sync`, `status` and `watch` for programs. Their keywords are the commands' flags."""

import functools
import inspect
import json
import logging
import math
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, Unpack

import trio

from thumbtrio.core.errors import UsageError
from thumbtrio.mirror.changes import Notice
from thumbtrio.mirror.keywords import (
    Keywords,
    Path,
    SyncKeywords,
    WatchKeywords,
    sync_settings,
    watch_settings,
)
from thumbtrio.mirror.mirror import open_located
from thumbtrio.mirror.results import Status, SyncResult
from thumbtrio.mirror.status import run_status
from thumbtrio.mirror.sync import run_sync
from thumbtrio.mirror.watch import run_watch
from thumbtrio.runtime.own_thread import OwnThread
from thumbtrio.runtime.tasks import open_service_nursery

T = TypeVar("T")

# Else, in a program that has not set up logging, Python would print our warnings.
for _name in ("thumbtrio", "aiormq"):
    logging.getLogger(_name).addHandler(logging.NullHandler())

_POLL_SECONDS = 0.05  # A thread cannot wait for two events at once.


def sync(
    source: Path, *, shutdown: threading.Event | None = None, **keywords: Unpack[SyncKeywords]
) -> SyncResult:
    """Make the thumbnails match `source`, and return the counts. Blocks; works in any thread.

    A source that fails is in the result. At `shutdown`, it finishes the work in progress.
    Raises UsageError for bad settings, or if another run has the lock, and ServiceError if storage
    or the broker fails.
    """
    text, settings, stop = _text_of(source), sync_settings(keywords), trio.Event()
    _check_type("shutdown", shutdown, threading.Event, "a threading.Event")

    async def main() -> SyncResult:
        async with open_located(text, settings) as storages:
            return await run_sync(storages, settings, stop)

    return _block_on(main, shutdown, stop.set)


def status(source: Path, **keywords: Unpack[Keywords]) -> Status:
    """Compare `source` with its thumbnails. Changes nothing; blocks and raises as `sync` does."""
    text, settings = _text_of(source), sync_settings(keywords)

    async def main() -> Status:
        async with open_located(text, settings) as storages:
            return await run_status(storages, settings)

    return _block_on(main)


async def watch(
    source: Path,
    *,
    on_change: Callable[[dict[str, Any]], object] | None = None,
    shutdown: trio.Event | None = None,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    **keywords: Unpack[WatchKeywords],
) -> None:
    """Keep the thumbnails in step until cancelled. At `shutdown`, finish the work in progress.

    `on_change`, async or not, is called in this task with each event, as the webhook would get it.
    What it raises ends the watch, and the next one reports that source again.
    """
    text, settings, stop = _text_of(source), watch_settings(keywords), trio.Event()
    _check_type("shutdown", shutdown, trio.Event, "a trio.Event")
    _check_type("on_change", on_change, Callable, "a function")
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("watch needs Trio: under asyncio, give it a thread that calls trio.run")
    host = trio.lowlevel.current_trio_token()
    # Bounded by the work in progress, since each sender waits for its call to end.
    sender, calls = trio.open_memory_channel[tuple[Callable[[], object], trio.Event]](math.inf)

    async def call_in_host(function: Callable[[], object]) -> None:
        host.run_sync_soon(sender.send_nowait, (function, done := trio.Event()))
        await done.wait()

    async def tell(notice: Notice) -> None:
        if on_change:
            await call_in_host(functools.partial(on_change, json.loads(notice.body)))

    async def main() -> None:
        storages = functools.partial(open_located, text, settings.mirror)
        listener = tell if on_change else None
        run = functools.partial(run_watch, storages, settings, stop, listener=listener)
        async with trio.open_nursery() as nursery:
            await nursery.start(run)
            await call_in_host(started)

    def started() -> None:
        task_status.started()
        if shutdown is not None:
            services.start_soon(relay_shutdown, shutdown)

    async def relay_shutdown(shutdown: trio.Event) -> None:
        await shutdown.wait()
        thread.call_soon(stop.set)

    thread = OwnThread(main, on_end=lambda: host.run_sync_soon(sender.close))
    async with open_service_nursery() as services:
        try:
            thread.start()
            async for function, done in calls:
                if inspect.isawaitable(result := function()):
                    await result
                thread.call_soon(done.set)
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(thread.close, limiter=trio.CapacityLimiter(1))
    thread.result()


def _block_on(
    main: Callable[[], Awaitable[T]],
    shutdown: threading.Event | None = None,
    stop: Callable[[], None] = lambda: None,
) -> T:
    thread = OwnThread(main)
    try:
        thread.start()
        while not thread.wait(_POLL_SECONDS):
            if shutdown is not None and shutdown.is_set():
                thread.call_soon(stop)
    finally:  # After a KeyboardInterrupt, too, nothing runs on behind the caller.
        thread.close()
    return thread.result()


def _text_of(source: Path) -> str:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"source must be a str or a Path, not {type(source).__name__}")
    if not (text := os.fsdecode(source)) or "\0" in text:
        raise UsageError(f"source must name a folder or a bucket, not {text!r}")
    return text


def _check_type(name: str, value: object, kind: Any, expected: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
