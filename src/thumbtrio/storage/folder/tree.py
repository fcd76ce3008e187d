"""Blocking file operations below one root, by relative path. They raise OSError.

Only regular files count. A link to a file counts if it leads to one below the root. Links to
folders, and folders that hold thumbtrio's marker, are treated as absent.
"""

import errno
import itertools
import os
import random
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import attrs

MARKER = ".thumbtrio.json"
SCRATCH = ".thumbtrio-tmp"

_PART = 1000
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def identity(status: os.stat_result) -> str:
    # No program can set the change time, so it gives away an overwrite that keeps size and mtime.
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"


@attrs.frozen
class Entries:
    """Part of one folder."""

    folder: str
    files: dict[str, str] = attrs.field(factory=dict)  # name: identity
    subfolders: list[str] = attrs.field(factory=list)
    errors: dict[str, OSError] = attrs.field(factory=dict)  # By path.


class Tree:
    def __init__(self, root: str) -> None:
        self.root = os.path.join(root, "")

    def find(self, path: str) -> tuple[str, os.stat_result] | None:
        """The file's real, full path and its status."""
        try:
            if not self._is_reachable(_parent(path)):
                return None
            status = os.lstat(self.root + path)
            if stat.S_ISLNK(status.st_mode):
                target = os.path.realpath(self.root + path, strict=True)
                return self.find(target[len(self.root) :]) if target.startswith(self.root) else None
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise
        return (self.root + path, status) if stat.S_ISREG(status.st_mode) else None

    def read(self, path: str, wanted: str) -> bytes | None:
        """The bytes of the version `wanted`, or None if the file is not that from start to end."""
        if not (found := self.find(path)):
            return None
        _outwait_timestamp(found[1])
        try:
            # The flags and the identity check hold even if the file has just been swapped.
            descriptor = os.open(found[0], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        with open(descriptor, "rb", buffering=0) as file:
            if identity(os.fstat(descriptor)) != wanted:
                return None
            data = file.readall()
            return data if identity(os.fstat(descriptor)) == wanted else None

    def write(self, path: str, data: bytes) -> os.stat_result:
        scratch = f"{self.root}{SCRATCH}/{random.getrandbits(64):x}"
        try:
            with open(scratch, "xb") as file:
                file.write(data)
                file.flush()
                self._make_folder(_parent(path))
                os.replace(scratch, self.root + path)
                return os.fstat(file.fileno())
        except OSError:
            with suppress(OSError):
                os.unlink(scratch)
            raise

    def delete(self, path: str) -> None:
        """Also removes the folders that this leaves empty."""
        if self.find(path):
            with suppress(FileNotFoundError):
                os.unlink(self.root + path)
            with suppress(OSError):
                while path := _parent(path):
                    os.rmdir(self.root + path)

    def clear_scratch(self) -> None:
        """Remove what a killed process left half written, and get ready to write."""
        with suppress(FileExistsError):
            os.mkdir(self.root + SCRATCH)
        for name in os.listdir(self.root + SCRATCH):
            with suppress(FileNotFoundError):
                os.unlink(f"{self.root}{SCRATCH}/{name}")

    def walk(self, top: str, enters: Callable[[str], bool]) -> Iterator[Entries]:
        """Everything below `top`, which is blank or ends in `/`, in parts of bounded size."""
        folders = [top]
        while folders:
            folder = folders.pop()
            try:
                if self._is_reachable(folder.rstrip("/")):
                    for entries in self._scan(folder):
                        folders += filter(enters, entries.subfolders)
                        yield entries
            except OSError as error:
                if not folder:
                    raise
                if error.errno not in _ABSENT:
                    yield Entries(folder, errors={folder: error})

    def _scan(self, folder: str) -> Iterator[Entries]:
        # With a descriptor, each stat resolves one name and not the whole path.
        descriptor = os.open(self.root + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(descriptor) as listing:
                while part := list(itertools.islice(listing, _PART)):
                    yield self._examine(folder, part)
        finally:
            os.close(descriptor)

    def _examine(self, folder: str, part: list[os.DirEntry[str]]) -> Entries:
        entries = Entries(folder)
        for entry in part:
            try:
                if entry.is_file(follow_symlinks=False):
                    entries.files[entry.name] = identity(entry.stat(follow_symlinks=False))
                elif entry.is_dir(follow_symlinks=False):
                    entries.subfolders.append(f"{folder}{entry.name}/")
                elif found := self.find(folder + entry.name):
                    entries.files[entry.name] = identity(found[1])
            except FileNotFoundError:
                pass
            except OSError as error:
                entries.errors[folder + entry.name] = error
        return entries

    def holds_any_file(self) -> bool:
        """A marker counts: it shows that this is the real folder, and no bare mount point."""
        folders = [self.root]
        while folders:
            with suppress(PermissionError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        return True
                    folders.append(entry.path)
        return False

    def _is_reachable(self, folder: str) -> bool:
        path = self.root
        for name in folder.split("/") if folder else ():
            path += name
            if not stat.S_ISDIR(os.lstat(path).st_mode) or os.access(f"{path}/{MARKER}", os.F_OK):
                return False
            path += "/"
        return True

    def _make_folder(self, folder: str) -> None:
        """Never the root, which may be a disk that has gone; and never through a link."""
        path = self.root
        for name in folder.split("/") if folder else ():
            path += name
            try:
                if not stat.S_ISDIR(os.lstat(path).st_mode):
                    raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a folder")
            except FileNotFoundError:
                with suppress(FileExistsError):
                    os.mkdir(path)
            path += "/"


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _outwait_timestamp(status: os.stat_result) -> None:
    """Two writes within one tick of the file system's clock look like one: let the tick pass."""
    tick = 2.0 if status.st_ctime_ns % 10**9 == 0 else 0.01
    if 0 <= (age := time.time() - status.st_ctime) < tick:
        time.sleep(tick - age)
