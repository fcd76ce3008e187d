"""`sync`, `status` and `watch` for programs. Their keywords are the commands' flags."""

import enum
import functools
import json
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import outcome
import trio

from thumbtrio.core.settings import declared, load
from thumbtrio.mirror.changes import Notice
from thumbtrio.mirror.mirror import open_located
from thumbtrio.mirror.profile import nearest
from thumbtrio.mirror.results import Status, SyncResult
from thumbtrio.mirror.settings import MirrorSettings, WatchSettings
from thumbtrio.mirror.status import run_status
from thumbtrio.mirror.sync import run_sync
from thumbtrio.mirror.watch import run_watch
from thumbtrio.runtime.tasks import ungrouped

T = TypeVar("T")
Source = str | os.PathLike[str]

log = logging.getLogger(__name__)
# Else, in a program that has not set up logging, Python would print our warnings.
logging.getLogger("thumbtrio").addHandler(logging.NullHandler())

_FOR_A_TERMINAL = {"json", "quiet", "verbose"}


def sync(source: Source, **flags: Any) -> SyncResult:
    """Make the thumbnails match `source`, and return the counts. Blocks; works in any thread.

    A source that fails is in the result. Raises UsageError for bad settings, or if another run has
    the lock, and ServiceError if storage or the broker fails.
    """
    settings = _settings(MirrorSettings, flags)

    async def main(shutdown: trio.Event) -> SyncResult:
        async with open_located(os.fspath(source), settings) as storages:
            return await run_sync(storages, settings, shutdown)

    return _run_in_own_thread(main)


def status(source: Source, **flags: Any) -> Status:
    """Compare `source` with its thumbnails. Changes nothing; blocks and raises as `sync` does."""
    settings = _settings(MirrorSettings, flags)

    async def main(_: trio.Event) -> Status:
        async with open_located(os.fspath(source), settings) as storages:
            return await run_status(storages, settings)

    return _run_in_own_thread(main)


async def watch(
    source: Source,
    *,
    on_change: Callable[[dict[str, Any]], Awaitable[object]] | None = None,
    shutdown: trio.Event | None = None,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    **flags: Any,
) -> None:
    """Keep the thumbnails in step until cancelled. At `shutdown`, finish the work in hand first.

    `on_change` is awaited with each event, as the webhook would get it. What it raises is logged.
    """
    if flags.get("dry_run"):
        raise TypeError("dry_run is for `sync`")
    settings = _settings(WatchSettings, flags)

    async def tell(notice: Notice) -> None:
        try:
            await on_change(json.loads(notice.body)) if on_change else None
        except Exception:
            log.exception("on_change raised for %s", notice.source)

    with ungrouped():
        await run_watch(
            functools.partial(open_located, os.fspath(source), settings.mirror),
            settings,
            trio.Event() if shutdown is None else shutdown,
            listener=tell if on_change else None,
            task_status=task_status,
        )


def _settings(settings_class: type[T], keywords: Mapping[str, Any]) -> T:
    flags = {s.flag[2:].replace("-", "_"): s.flag for s in declared(settings_class) if s.flag}
    known, texts, environment = {*flags, "webhook_secret"} - _FOR_A_TERMINAL, {}, {**os.environ}
    for name, value in keywords.items():
        if name not in known:
            raise TypeError(f"unexpected keyword {name!r}; the nearest is {nearest(name, known)!r}")
        if value is not None and name in flags:
            is_many = isinstance(value, list | tuple | set) and not _is_box(name, value)
            texts[flags[name]] = [_as_typed(name, item) for item in (value if is_many else [value])]
        elif value is not None:
            environment["THUMBTRIO_WEBHOOK_SECRET"] = value
    return load(settings_class, texts, environment)


def _is_box(name: str, value: object) -> bool:
    return name == "size" and isinstance(value, tuple) and [*map(type, value)] == [int, int]


def _as_typed(name: str, value: Any) -> str:
    if _is_box(name, value):
        return "{}x{}".format(*value)
    if name == "mode" and isinstance(value, int):
        return f"{value:o}"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(value.value if isinstance(value, enum.Enum) else value)


def _run_in_own_thread(main: Callable[[trio.Event], Awaitable[T]]) -> T:
    """In the caller's thread, Trio would take over SIGINT, or meet a loop that is running there."""
    results: list[outcome.Outcome[T]] = []
    shutdown, started, ended = trio.Event(), threading.Event(), threading.Event()
    tokens: list[trio.lowlevel.TrioToken] = []

    async def run() -> T:
        tokens.append(trio.lowlevel.current_trio_token())
        started.set()
        with ungrouped():
            return await main(shutdown)

    def host() -> None:
        results.append(outcome.capture(trio.run, run))
        started.set()
        ended.set()

    threading.Thread(target=host, name="thumbtrio").start()
    try:
        ended.wait()
    except BaseException:  # Such as KeyboardInterrupt: leave nothing running behind the caller.
        started.wait()
        with suppress(trio.RunFinishedError, IndexError):
            tokens[0].run_sync_soon(shutdown.set)
        ended.wait()
        raise
    return results[0].unwrap()
