"""Tells files that were deleted from files that went away with their disk.

The folders above each file are recorded as text, so the answer is the same after a restart.
Device numbers are no part of it, because a reboot changes them.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self

import attrs

from thumbtrio.core.addresses import escape_path, unescape_path
from thumbtrio.storage.folder.files import MARKER, status_of
from thumbtrio.storage.folder.mounts import Disk, disk_at

# What file managers and NAS software leave in any folder, besides names that start with a dot.
_CLUTTER = {
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("lost+found", "@eadir", "#recycle", "@recycle", "icon\r"),
}


@attrs.frozen
class Directory:
    """What identifies a folder, whatever its name. `volume` is None unless it is a mount point."""

    inode: int
    volume: int | None

    @classmethod
    def of(cls, path: str, status: os.stat_result, disk: Disk) -> Self:
        return cls(disk.inode(status), disk.volume() if disk.mount_point == path else None)

    @classmethod
    def at(cls, path: str) -> Self | None:
        """`path` is real, and ends in `/`. None if no folder is there."""
        status = status_of(path.rstrip("/") or "/")
        if not status or not stat.S_ISDIR(status.st_mode):
            return None
        return cls.of(path, status, disk_at(path))

    @classmethod
    def parse(cls, text: str) -> Self:
        inode, _, volume = text.partition("@")
        return cls(int(inode), int(volume) if volume else None)

    def __str__(self) -> str:
        return str(self.inode) if self.volume is None else f"{self.inode}@{self.volume}"


def describe_folders(
    above: Sequence[Directory], target: tuple[str, Sequence[Directory]] | None
) -> str:
    """For `Origin.folders`. `target` is the path that a link leads to, and the folders above it."""
    text = "/".join(map(str, above))
    return (
        f"{text} {escape_path(target[0])} {describe_folders(target[1], None)}" if target else text
    )


class AbsenceCheck:
    """Every call blocks, and raises OSError. `root` is real, and ends in `/`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._evidence: dict[tuple[str, bool], str] = {}  # A file last found below a folder.

    def doubt(self, path: str, folders: str) -> tuple[str, str] | None:
        """The folder that makes a file's absence doubtful, and why. None if it is believed."""
        above, *link = folders.split(" ")
        recorded = [Directory.parse(text) for text in above.split("/") if text]
        if doubt := self._compare(path, recorded):
            return doubt
        if link and os.path.islink(self._root + path):
            return self.doubt(unescape_path(link[0]), link[1])
        if not (root := Directory.at(self._root)):
            return "", "is gone"
        # Hidden files are evidence only in the very directory that was scanned.
        if self._holds_file("", hidden_too=recorded[:1] == [root]) or self._holds_marker():
            return None
        return "", "is empty"

    def _compare(self, path: str, recorded: Sequence[Directory]) -> tuple[str, str] | None:
        folder, exists = "", True
        for name, before in zip(path.split("/"), recorded, strict=False):
            now = Directory.at(self._root + folder) if exists else None
            if not now:
                exists = False
                if before.volume is not None:
                    return folder, "was a mount point, and is gone"
            elif before.volume is not None and now.volume is None:
                # A folder that was bind-mounted into a container is the same one outside it.
                if now.inode != before.inode or not self._holds_file(folder):
                    return folder, "is no longer a mount point"
            elif _differ(before, now) and not self._holds_file(folder):
                return folder, "is empty, and not the folder that was there before"
            folder += name + "/"
        return None

    def _holds_file(self, folder: str, hidden_too: bool = False) -> bool:
        known = self._evidence.get((folder, hidden_too))
        if known and os.path.lexists(known):
            return True
        for path in _files(self._root + folder, hidden_too):
            self._evidence[folder, hidden_too] = path
            return True
        return False

    def _holds_marker(self) -> bool:
        """Thumbnails inside SOURCE show that it is the real folder, and no bare mount point."""
        return any(os.path.basename(path) == MARKER for path in _files(self._root, True))


def _differ(before: Directory, now: Directory) -> bool:
    return before.inode != now.inode or before.volume not in (None, now.volume)


def _files(top: str, hidden_too: bool) -> Iterator[str]:
    """Whatever is no folder, at any depth. Thumbnails count as hidden."""
    folders = [top]
    while folders:
        folder = folders.pop()
        if os.path.lexists(marker := os.path.join(folder, MARKER)):
            if hidden_too:
                yield marker
            continue
        with suppress(OSError), os.scandir(folder) as entries:  # Unreadable is no evidence.
            for entry in entries:
                if hidden_too or not (entry.name[0] == "." or entry.name.lower() in _CLUTTER):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    else:
                        yield entry.path
