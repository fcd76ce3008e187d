"""Finds how a name is really spelled on a disk that ignores case, where only a listing can tell."""

import os
import threading
import time
import unicodedata

import attrs

_SMALL_FOLDER = 64  # Up to this many names are listed afresh for each question.
_REUSE = 20  # A listing serves for this many times as long as it took, which bounds their cost.
_REUSE_IF_UNCHANGED = 5.0
_COARSEST_TICK = 2.0  # FAT's. A second change within one tick leaves a folder's times as they are.
_MAX_FOLDERS, _MAX_LISTINGS = 4096, 64


def ignores_case(name: str, folder: int | None = None, path: str = "") -> bool | None:
    """Whether a name that exists is also found in the other case. None if it has no letters."""
    if name.isascii():
        other = name.swapcase()
    else:  # Few disks know every script, and none turns one letter into two.
        latin = "".join(letter.swapcase() if letter.isascii() else letter for letter in name)
        simple = "".join(c.swapcase() if len(c.swapcase()) == 1 else c for c in name)
        other = latin if latin != name else simple
    if other == name:
        return None
    return os.access(path + other, os.F_OK, dir_fd=folder, follow_symlinks=False)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).upper().casefold()


@attrs.frozen
class _Listing:
    names: set[str]
    by_folded: dict[str, str]
    times: tuple[int, int] | None  # The folder's, if any later change must alter them.
    taken: float
    cost: float


class Spellings:
    """Folders are named by full paths that end in `/`, and read through `fd` if it is given.

    With `sole_writer`, every change is expected to be told to `added` or `removed`.
    """

    def __init__(self, *, sole_writer: bool) -> None:
        self._sole_writer = sole_writer
        self._lock = threading.Lock()
        self._ignoring: dict[tuple[str, int, int], bool] = {}
        self._listings: dict[str, _Listing] = {}

    def real(
        self, path: str, status: os.stat_result, name: str, fd: int | None = None
    ) -> str | None:
        """The listed spelling of a name that lstat has found in the folder, if there is one."""
        key = path, status.st_dev, status.st_ino
        if (ignoring := self._ignoring.get(key)) is None:
            if (ignoring := ignores_case(name, fd, path if fd is None else "")) is None:
                return name
            if len(self._ignoring) >= _MAX_FOLDERS:
                self._ignoring.clear()
            self._ignoring[key] = ignoring
        if not ignoring:
            return name
        with self._lock:
            if recalled := self._recall(path, status, name):
                return recalled
            listing = self._list(path, status, fd)
            return name if name in listing.names else listing.by_folded.get(_folded(name))

    def added(self, path: str, name: str) -> None:
        if listing := self._listings.get(path):
            listing.names.add(name)
            if listing.by_folded.setdefault(_folded(name), name) != name:
                self._listings.pop(path, None)  # Disks differ in which spelling they keep.

    def removed(self, path: str, name: str) -> None:
        if listing := self._listings.get(path):
            listing.names.discard(listing.by_folded.pop(_folded(name), name))

    def forget(self) -> None:
        self._listings = {}

    def _recall(self, path: str, status: os.stat_result, name: str) -> str | None:
        if not (listing := self._listings.get(path)):
            return None
        real = name if name in listing.names else listing.by_folded.get(_folded(name), name)
        age = time.monotonic() - listing.taken
        if listing.times == (status.st_mtime_ns, status.st_ctime_ns) and age < _REUSE_IF_UNCHANGED:
            return real
        # To deny a spelling deletes thumbnails, so a listing that may be stale can only confirm.
        if age < _REUSE * listing.cost and (real == name or self._sole_writer):
            return real
        return None

    def _list(self, path: str, status: os.stat_result, fd: int | None) -> _Listing:
        began = time.monotonic()
        settled = time.time() - max(status.st_mtime, status.st_ctime) > _COARSEST_TICK
        names = os.listdir(path if fd is None else fd)
        by_folded = {_folded(name): name for name in names}
        times = (status.st_mtime_ns, status.st_ctime_ns) if settled else None
        listing = _Listing(set(names), by_folded, times, began, time.monotonic() - began)
        self._listings.pop(path, None)
        if len(names) > _SMALL_FOLDER:
            if len(self._listings) >= _MAX_LISTINGS:
                self.forget()
            self._listings[path] = listing
        return listing
