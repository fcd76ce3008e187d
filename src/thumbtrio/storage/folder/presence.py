"""Tells an --out that was deleted from one that went away with its disk."""

import os
from pathlib import Path

import attrs

from thumbtrio.storage import Presence
from thumbtrio.storage.folder.absence import Directory
from thumbtrio.storage.folder.files import MARKER, is_file, status_of
from thumbtrio.storage.folder.mounts import disk_at


@attrs.frozen
class _Location:
    mount_point: str
    parent: Directory | None
    folder: Directory | None


class MarkerCheck:
    """Remembers where the marker was last seen. Every call blocks. `root` ends in `/`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._last: _Location | None = None

    @property
    def was_seen(self) -> bool:
        return self._last is not None

    def forget(self) -> None:
        self._last = None

    def allows(self, root_fd: int) -> bool:
        """False for a folder without a marker, once there has been one."""
        if not is_file(status_of(MARKER, root_fd)):
            return self._last is None
        self._last = self._last or self._locate()
        return True

    def presence(self) -> Presence:
        try:
            # Looking before and after keeps a mount or unmount in between from misleading us.
            before, now, after = self._has_marker(), self._locate(), self._has_marker()
        except OSError:  # Such as a FUSE mount whose program has died.
            return Presence.UNMOUNTED
        if before and after:
            self._last = now
        if after:
            return Presence.PRESENT
        last = self._last
        if not last or now == last or now == attrs.evolve(last, folder=None):
            return Presence.UNMOUNTED if before else Presence.DELETED
        return Presence.UNMOUNTED

    def _has_marker(self) -> bool:
        return is_file(status_of(self._root + MARKER))

    def _locate(self) -> _Location:
        parent = Directory.at(os.path.join(Path(self._root).parent, ""))
        return _Location(disk_at(self._root).mount_point, parent, Directory.at(self._root))
