"""Watches a tree on macOS, through watchdog. There one watch covers any number of folders."""

import os

import trio
from watchdog import events
from watchdog.observers import Observer

from thumbtrio.storage.folder.changes import FINISHED, TOUCHED, Change, Changes

_QUIET: dict[type[events.FileSystemEvent], float] = {
    events.FileModifiedEvent: 0.25,  # macOS does not report the close.
    events.FileCreatedEvent: TOUCHED,
    events.FileAttribEvent: TOUCHED,
    events.FileMovedEvent: FINISHED,
    events.FileDeletedEvent: FINISHED,
    events.DirCreatedEvent: TOUCHED,
    events.DirAttribEvent: TOUCHED,
    events.DirMovedEvent: FINISHED,
    events.DirDeletedEvent: FINISHED,
    events.EventsLostEvent: TOUCHED,
}


class _Handler(events.FileSystemEventHandler):
    def __init__(self, path: str, changes: Changes) -> None:
        self._root = os.path.join(path, "")
        self._changes = changes
        self._trio = trio.lowlevel.current_trio_token()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Runs in watchdog's thread."""
        if event.is_synthetic or type(event) not in _QUIET:
            return
        slash = "/" if event.is_directory else ""
        *before, path = [
            (os.fsdecode(changed) + slash).removeprefix(self._root)
            for changed in filter(None, (event.src_path, event.dest_path))
        ]
        self._trio.run_sync_soon(self._changes.note, [Change(path, _QUIET[type(event)], *before)])


async def watch(
    path: str, changes: Changes, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    """Runs until it is cancelled. Raises OSError if it cannot start."""
    observer = Observer()
    observer.schedule(_Handler(path, changes), path, recursive=True, event_filter=list(_QUIET))
    try:
        await trio.to_thread.run_sync(observer.start)
        task_status.started()
        await trio.sleep_forever()
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(observer.stop)
