"""Tells which addresses below a folder have changed, once each has been left alone for a moment."""

import logging
import os
import sys
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import trio
from watchdog import events
from watchdog.observers import Observer

from thumbtrio.core.addresses import escape_path

log = logging.getLogger(__name__)

_AFTER_FINISHING = 0.02
# Linux reports the close, so there a writer can be given longer before we look regardless.
_WHILE_WRITING = 1.0 if sys.platform == "linux" else 0.25
_QUIET: dict[type[events.FileSystemEvent], float] = {
    events.FileClosedEvent: _AFTER_FINISHING,
    events.FileMovedEvent: _AFTER_FINISHING,
    events.FileDeletedEvent: _AFTER_FINISHING,
    events.FileModifiedEvent: _WHILE_WRITING,
    events.FileCreatedEvent: 0.1,  # A file that is moved in or linked is never closed.
    events.FileAttribEvent: 0.1,
    events.DirCreatedEvent: 0.1,
    events.DirMovedEvent: _AFTER_FINISHING,
    events.DirDeletedEvent: _AFTER_FINISHING,
    events.DirAttribEvent: 0.1,
    events.EventsLostEvent: 0.1,
}
_MAX_PENDING = 10_000

if sys.platform == "linux":
    from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

    # Every event queues behind a move whose other half is awaited, by default for half a second.
    # To us, a move that is seen as a deletion and a creation is just as good.
    InotifyMoveEventGrouper.delay = _AFTER_FINISHING


class Changes(events.FileSystemEventHandler):
    def __init__(self, path: Path, root: str, matters: Callable[[str], bool]) -> None:
        self._path = os.path.join(path, "")
        self._root = root
        self._matters = matters
        self._trio = trio.lowlevel.current_trio_token()
        self._due: dict[str, float] = {}
        self._noted = trio.Event()

    async def receive(self) -> list[str]:
        """The next changed addresses. One that ends in `/` stands for everything below it."""
        while True:
            self._noted, now = trio.Event(), trio.current_time()
            if ready := [address for address, due in self._due.items() if due <= now]:
                for address in ready:
                    del self._due[address]
                return ready
            with trio.move_on_at(min(self._due.values(), default=float("inf"))):
                await self._noted.wait()
            await trio.sleep(_AFTER_FINISHING)  # Take a burst as one.

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Runs in watchdog's thread."""
        if event.is_synthetic or type(event) not in _QUIET:
            return
        for changed in filter(None, (event.src_path, event.dest_path)):
            path = os.fsdecode(changed) + ("/" if event.is_directory else "")
            address = self._root + escape_path(path.removeprefix(self._path))
            if self._matters(address):
                self._trio.run_sync_soon(self._note, address, _QUIET[type(event)])

    def _note(self, address: str, quiet: float) -> None:
        # In a flood, one scan of everything stands in for the rest.
        flooded = len(self._due) >= _MAX_PENDING
        self._due[self._root if flooded else address] = trio.current_time() + quiet
        self._noted.set()


@asynccontextmanager
async def watch_folder(
    path: Path, root: str, matters: Callable[[str], bool]
) -> AsyncIterator[Changes]:
    """Events can be lost, and on a network share none may come: rescan from time to time."""
    # It warns when it meets a folder under two names, which the caller's next watch puts right.
    warnings.filterwarnings("ignore", "Callback with id", RuntimeWarning, "watchdog")
    changes, observer = Changes(path, root, matters), Observer()
    observer.schedule(changes, str(path), recursive=True, event_filter=list(_QUIET))
    try:
        await trio.to_thread.run_sync(observer.start)
    except OSError as error:
        log.warning("[WATCH] Cannot watch %s (%s); only rescans will see changes", path, error)
    try:
        yield changes
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(observer.stop)
