"""--out, by relative path. Every call blocks, and raises OSError or ServiceError.

Each call opens the root afresh and goes down by descriptor, so no link is ever followed, and
nothing stays open to keep the disk from being unmounted.
"""

import os
import random
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from thumbtrio.core.access import NO_ORIGIN
from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.storage import Presence, WriteOptions
from thumbtrio.storage.folder import listing
from thumbtrio.storage.folder.files import (
    ABSENT,
    AS_FILE,
    AS_FOLDER,
    AS_NEW_FILE,
    MARKER,
    Descriptor,
    is_file,
    make_folders,
    read_version,
    retry_if_removed,
    status_of,
)
from thumbtrio.storage.folder.mounts import Disk, disk_at
from thumbtrio.storage.folder.permissions import Permissions, TooOpen, current_umask
from thumbtrio.storage.folder.presence import MarkerCheck
from thumbtrio.storage.folder.spelling import Spellings, ignores_case

SCRATCH = ".thumbtrio-tmp"

_IS_SCRATCH_NAME = re.compile(r"[0-9a-f]{12,16}").fullmatch


class OutputTree:
    def __init__(self, root: str) -> None:
        self.root = os.path.join(root, "")
        self.marker = MarkerCheck(self.root)
        self._path = root
        self._umask = current_umask()
        self._spellings = Spellings(sole_writer=True)

    def prepare(self) -> None:
        """Create the root if need be, and remove what a killed process left half written."""
        if self.marker.presence() is Presence.DELETED:
            self.marker.forget()
        retry_if_removed(self._clear_scratch)

    def ignores_case(self) -> bool:
        """Judged by the names in the root, or until it has any, in the folders above it."""
        top = Path(disk_at(self.root).mount_point)
        for folder in (Path(self._path), *Path(self._path).parents):
            with suppress(FileNotFoundError, PermissionError):
                names = set(os.listdir(folder))
                for name in (name for name in names if name.swapcase() not in names):
                    if (answer := ignores_case(name, path=f"{folder}/")) is not None:
                        return answer
            if folder == top:
                break
        return False

    def stat(self, path: str, address_of: Callable[[str], str]) -> Resource | None:
        """`address_of` is given the path in its real spelling."""
        *folders, last = path.split("/")
        real = ""
        try:
            with self._open_root() as folder:
                for name in folders:
                    if not (found := self._entry(folder.fd, real, name)):
                        return None
                    folder.enter(name)
                    real += found[0] + "/"
                found = self._entry(folder.fd, real, last)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise
        return _resource(address_of(real + found[0]), found[1], self._disk()) if found else None

    def read(self, path: str, wanted: str, part: range | None = None) -> bytes | None:
        parent, _, name = path.rpartition("/")
        if not (folder := self._open_if_present(parent)):
            return None
        with folder:
            if not is_file(status_of(name, folder.fd)):
                return None
            return read_version(name, wanted, self._disk(), folder.fd, part)

    def write(self, address: str, path: str, data: bytes, options: WriteOptions) -> Resource:
        return retry_if_removed(lambda: self._write(address, path, data, options))

    def amend(self, version: Resource, path: str, options: WriteOptions) -> Resource | None:
        """None if the file is not that version."""
        *folders, name = path.split("/")
        try:
            with self._open_root() as root, Descriptor(".", AS_FOLDER, root.fd) as folder:
                permissions = Permissions(options, self._umask, disk := self._disk(), root.fd)
                for height, subfolder in _with_heights(folders):
                    folder.enter(subfolder)
                    permissions.set_folder(folder.fd, height)
                if not is_file(status_of(name, folder.fd)):
                    return None
                with Descriptor(name, AS_FILE, folder.fd) as file:
                    if disk.identity(os.fstat(file.fd)) != version.identity:
                        return None
                    permissions.set_file(file.fd)
                    return _resource(version.address, os.fstat(file.fd), disk)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def delete(self, path: str) -> None:
        """Only a regular file, and then the folders that this leaves empty."""
        parent, _, name = path.rpartition("/")
        if not (folder := self._open_if_present(parent)):
            return
        with folder:
            if is_file(status_of(name, folder.fd)):
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder.fd)
                self._spellings.removed(self._full(parent), name)
                self._remove_empty(folder, parent)

    def walk(self, top: str, enters: Callable[[str], bool]) -> Iterator[listing.Entries]:
        """Regular files only."""
        if root := self._open_if_present(""):
            root.close()
            yield from listing.walk(
                self, top, None, lambda path: path != SCRATCH + "/" and enters(path)
            )

    def open_folder(self, folder: str) -> Descriptor:
        opened = self._open_root()
        try:
            for name in filter(None, folder.split("/")):
                opened.enter(name)
        except OSError:
            opened.close()
            raise
        return opened

    def describer(self, folder: str, fd: int, parent: None) -> tuple[listing.Describe, None]:
        identity = self._disk().identity

        def describe(name: str, status: os.stat_result) -> listing.Listed | None:
            return (identity(status), NO_ORIGIN) if stat.S_ISREG(status.st_mode) else None

        return describe, None

    def _write(self, address: str, path: str, data: bytes, options: WriteOptions) -> Resource:
        with self._open_root(create=True) as root, self._open_scratch(root.fd) as scratch:
            permissions = Permissions(options, self._umask, disk := self._disk(), root.fd)
            name = f"{random.getrandbits(64):016x}"
            try:
                with Descriptor(name, AS_NEW_FILE, scratch.fd, permissions.new_file_mode()) as file:
                    _fill(file.fd, data, permissions)
                    if disk.is_native:
                        status = self._move(scratch.fd, name, path, permissions, file.fd)
                # Other disks store the bytes, set the times and report errors only at the close.
                if not disk.is_native:
                    status = self._move(scratch.fd, name, path, permissions, None)
            except Exception:
                with suppress(OSError):
                    os.unlink(name, dir_fd=scratch.fd)
                raise
            if path == MARKER:
                self.marker.allows(root.fd)
        return _resource(address, status, disk)

    def _move(
        self, scratch: int, temporary: str, path: str, permissions: Permissions, fd: int | None
    ) -> os.stat_result:
        """Put a finished file, which may still be open as `fd`, in its place."""
        parent, _, name = path.rpartition("/")
        with Descriptor(".", AS_FOLDER, permissions.root) as folder:
            self._make_way(folder, parent, permissions)
            old = status_of(name, folder.fd)
            if old and not is_file(old):
                raise _in_the_way(self.root + path, "a regular file")
            if permissions.disk.invents_inodes:
                _set_lasting_time(temporary, scratch, old)
            os.replace(temporary, name, src_dir_fd=scratch, dst_dir_fd=folder.fd)
            self._spellings.added(self._full(parent), name)
            return os.lstat(name, dir_fd=folder.fd) if fd is None else os.fstat(fd)

    def _make_way(self, folder: Descriptor, path: str, permissions: Permissions) -> None:
        """Move from the root to `path`, creating folders and setting their permissions."""
        reached = self.root
        for height, name in _with_heights(path.split("/") if path else []):
            try:
                folder.enter(name)
            except FileNotFoundError:
                with suppress(FileExistsError):
                    os.mkdir(name, permissions.new_folder_mode(height), dir_fd=folder.fd)
                self._spellings.added(reached, name)
                folder.enter(name)
            except OSError as error:
                if error.errno in ABSENT:
                    raise _in_the_way(reached + name, "a folder", Code.ABORTED) from None
                raise
            reached += name + "/"
            try:
                if permissions.are_given:
                    permissions.set_folder(folder.fd, height)
            except TooOpen:  # Its name alone may be private.
                self._remove_empty(folder, reached[len(self.root) : -1])
                raise

    def _remove_empty(self, folder: Descriptor, path: str) -> None:
        with suppress(OSError):
            while path:
                path, _, name = path.rpartition("/")
                folder.enter("..")
                os.rmdir(name, dir_fd=folder.fd)
                self._spellings.removed(self._full(path), name)

    def _clear_scratch(self) -> None:
        with self._open_root(create=True) as root, self._open_scratch(root.fd) as scratch:
            for name in filter(_IS_SCRATCH_NAME, os.listdir(scratch.fd)):
                if is_file(status_of(name, scratch.fd)):
                    with suppress(FileNotFoundError):
                        os.unlink(name, dir_fd=scratch.fd)

    def _open_scratch(self, root: int) -> Descriptor:
        try:
            return Descriptor(SCRATCH, AS_FOLDER, root)
        except FileNotFoundError:
            with suppress(FileExistsError):
                os.mkdir(SCRATCH, dir_fd=root)
            return Descriptor(SCRATCH, AS_FOLDER, root)
        except OSError as error:
            if error.errno in ABSENT:
                raise _in_the_way(self.root + SCRATCH, "a folder") from None
            raise

    def _open_root(self, create: bool = False) -> Descriptor:
        """Never a folder that has lost its marker: it may be the mount point of a missing disk."""
        if create and not self.marker.was_seen:
            make_folders(Path(self._path))
        try:
            root = Descriptor(self._path, AS_FOLDER)
        except OSError as error:
            if error.errno in ABSENT and self.marker.was_seen:
                raise self._no_marker() from None
            raise
        try:
            if not self.marker.allows(root.fd):
                raise self._no_marker()
        except Exception:
            root.close()
            raise
        return root

    def _open_if_present(self, folder: str) -> Descriptor | None:
        try:
            return self.open_folder(folder)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def _entry(self, fd: int, folder: str, name: str) -> tuple[str, os.stat_result] | None:
        """The real spelling of a name, and its status."""
        if not (status := status_of(name, fd)):
            return None
        real = self._spellings.real(self.root + folder, os.fstat(fd), name, fd)
        return (real, status) if real else None

    def _disk(self) -> Disk:
        return disk_at(self.root)

    def _full(self, folder: str) -> str:
        return f"{self.root}{folder}/" if folder else self.root

    def _no_marker(self) -> ServiceError:
        return ServiceError(Code.UNAVAILABLE, f"{self.root}{MARKER} has gone: is its disk mounted?")


def _fill(fd: int, data: bytes, permissions: Permissions) -> None:
    try:
        if permissions.are_given:
            permissions.set_file(fd)
    except TooOpen:
        os.write(fd, b"\0")  # rclone creates an unwritten file late, after we have removed it.
        raise
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(fd, unwritten) :]


def _with_heights(folders: Sequence[str]) -> Iterator[tuple[int, str]]:
    return zip(reversed(range(len(folders))), folders, strict=True)


def _resource(address: str, status: os.stat_result, disk: Disk) -> Resource:
    identity = disk.identity(status) if is_file(status) else ""
    return Resource(address, identity, status.st_size, status.st_mtime)


def _set_lasting_time(name: str, folder: int, old: os.stat_result | None) -> None:
    """An even second, which every disk stores exactly, and never that of the version before."""
    seconds = int(time.time()) // 2 * 2
    if old and seconds <= old.st_mtime < seconds + 60:
        seconds = int(old.st_mtime) // 2 * 2 + 2
    with suppress(PermissionError):  # A share may let us write files that it gives to another user.
        os.utime(name, (seconds, seconds), dir_fd=folder, follow_symlinks=False)


def _in_the_way(path: str, expected: str, code: Code = Code.FAILED_PRECONDITION) -> ServiceError:
    """A file in a folder's place is retried: it may be a thumbnail that is about to go."""
    problem = f"{path} is in the way: it is not {expected}, and links are never followed"
    return ServiceError(code, problem)
