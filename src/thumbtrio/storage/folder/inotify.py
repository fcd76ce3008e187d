"""Watches a tree on Linux, where each folder takes one of a limited number of watches."""

import errno
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio
from inotify_simple import Event, INotify, flags

from thumbtrio.storage.folder.changes import FINISHED, TOUCHED, WRITING, Change, Changes
from thumbtrio.storage.folder.files import MARKER

log = logging.getLogger(__name__)

_COMES_OR_GOES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_ITSELF_GOES = flags.DELETE_SELF | flags.MOVE_SELF | flags.UNMOUNT
_EVENTS = _COMES_OR_GOES | _ITSELF_GOES | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB
_MASK = _EVENTS | flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK
_PAUSE = 0.005  # Between reads, so that the kernel merges the events of a busy writer.
_OTHER_HALF_MS = 10


async def watch(
    path: str, changes: Changes, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> NoReturn:
    """Has started once every folder is watched. Raises OSError if inotify cannot be had."""
    with await trio.to_thread.run_sync(INotify) as inotify:
        watches = _Watches(inotify, path, changes.matters)
        await trio.to_thread.run_sync(watches.add, "")
        task_status.started()
        while True:
            await trio.lowlevel.wait_readable(inotify)
            changes.note(await trio.to_thread.run_sync(watches.read))
            await trio.sleep(_PAUSE)


class _Watches:
    """Blocks, in a thread of Trio's.

    A folder is reported only once it is watched, so the scan that follows misses nothing.
    """

    def __init__(self, inotify: INotify, root: str, matters: Callable[[str], bool]) -> None:
        self._inotify = inotify
        self._root = root
        self._matters = matters
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._subfolders: dict[str, set[str]] = {}
        self._refused: set[str] = set()
        self._has_warned = False

    def read(self) -> list[Change]:
        events = self._inotify.read(timeout=0)
        if events and events[-1].mask & flags.MOVED_FROM:
            events += self._inotify.read(timeout=_OTHER_HALF_MS)
        changes: list[Change] = []
        moved: dict[int, str] = {}
        for event in events:
            if (path := self._follow(event)) is None:
                continue
            renamed_from = moved.get(event.cookie) if event.mask & flags.MOVED_TO else None
            if event.mask & flags.MOVED_FROM:
                moved[event.cookie] = path
            changes.append(Change(path, _quiet(event), renamed_from))
        return changes

    def add(self, top: str) -> None:
        pending = [top]
        while pending:
            trio.from_thread.check_cancelled()
            folder = pending.pop()
            path = os.path.join(self._root, folder).rstrip("/") or "/"
            if not self._matters(folder) or (folder and os.path.lexists(f"{path}/{MARKER}")):
                continue
            try:
                self._register(folder, self._inotify.add_watch(path, _MASK))
                with os.scandir(path) as entries:
                    names = [e.name for e in entries if e.is_dir(follow_symlinks=False)]
                pending += [f"{folder}{name}/" for name in names]
            except PermissionError:
                self._refused.add(folder)
            except OSError as error:  # Any other trouble is the scan's to report.
                if error.errno == errno.ENOSPC:
                    self._warn_of_limit(path)
                    return

    def _follow(self, event: Event) -> str | None:
        """Brings the watches up to date, and returns the path to report."""
        if event.mask & flags.Q_OVERFLOW:
            return self._renew("")
        if (folder := self._folders.get(event.wd)) is None:
            return None
        if not event.name:  # About the watched folder itself.
            if event.mask & flags.UNMOUNT or (event.mask & _ITSELF_GOES and not folder):
                return self._renew(folder)
            return self._retry_refused(folder) if event.mask & flags.ATTRIB else None
        if not event.mask & flags.ISDIR:
            return folder + str(event.name)
        subfolder = f"{folder}{event.name}/"
        if event.mask & _COMES_OR_GOES:
            return self._renew(subfolder)
        return self._retry_refused(subfolder)

    def _renew(self, top: str) -> str:
        """Watch what is there now, which by the time we hear of a change may have changed again."""
        self._subfolders.get(_parent(top), set()).discard(top)
        pending = [top]
        while pending:
            folder = pending.pop()
            pending += self._subfolders.pop(folder, ())
            self._refused.discard(folder)
            self._remove(folder)
        self.add(top)
        return top

    def _retry_refused(self, top: str) -> str:
        for folder in [folder for folder in self._refused if folder.startswith(top)]:
            self._refused.remove(folder)
            self.add(folder)
        return top

    def _register(self, folder: str, watch: int) -> None:
        if self._watches.get(folder) != watch:
            self._remove(folder)
        self._folders[watch], self._watches[folder] = folder, watch
        if folder:
            self._subfolders.setdefault(_parent(folder), set()).add(folder)

    def _remove(self, folder: str) -> None:
        watch = self._watches.pop(folder, -1)
        if self._folders.get(watch) == folder:  # Else we have met it under a new name already.
            del self._folders[watch]
            with suppress(OSError):  # The kernel removes the watch of a deleted folder itself.
                self._inotify.rm_watch(watch)

    def _warn_of_limit(self, path: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "[WATCH] Out of inotify watches at %s: raise fs.inotify.max_user_watches. "
                "Until then, only rescans will see changes in some folders",
                path,
            )


def _parent(folder: str) -> str:
    return folder[: folder.rfind("/", 0, -1) + 1]


def _quiet(event: Event) -> float:
    if event.mask & flags.MODIFY:
        return WRITING
    return TOUCHED if event.mask & (flags.CREATE | flags.ATTRIB) else FINISHED
