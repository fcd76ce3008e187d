"""Blocking operations that SOURCE, --out and the state have in common. They raise OSError."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from thumbtrio.storage.folder.mounts import Disk

T = TypeVar("T")

MARKER = ".thumbtrio.json"

ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
AS_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # Opening a pipe must not wait.
AS_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

_ATTEMPTS = 50


class Descriptor:
    """An open file or folder that the `with` block closes."""

    __slots__ = ("fd",)

    def __init__(
        self, path: str | Path, flags: int, folder: int | None = None, mode: int = 0o600
    ) -> None:
        self.fd = os.open(path, flags, mode, dir_fd=folder)

    def __enter__(self) -> "Descriptor":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.fd)

    def enter(self, name: str) -> None:
        """Move to a subfolder, never through a link. Any depth takes only one descriptor."""
        parent, self.fd = self.fd, os.open(name, AS_FOLDER, dir_fd=self.fd)
        os.close(parent)


def status_of(path: str, folder: int | None = None) -> os.stat_result | None:
    """Of a link itself, not its target. None if there is nothing."""
    try:
        return os.lstat(path, dir_fd=folder)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise


def is_file(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISREG(status.st_mode)


def read_version(
    path: str, wanted: str, disk: Disk, folder: int | None = None, part: range | None = None
) -> bytes | None:
    """The bytes of the version `wanted`, or None if the file is not that throughout the read."""
    try:
        opened = Descriptor(path, AS_FILE, folder)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise
    with opened:
        if not is_file(status := os.fstat(opened.fd)) or disk.identity(status) != wanted:
            return None
        with open(opened.fd, "rb", buffering=0, closefd=False) as file:

            def read() -> bytes:
                if part:
                    return os.pread(opened.fd, len(part), part.start)
                file.seek(0)
                return file.readall()

            data = read()
            if disk.identity(os.fstat(opened.fd)) == wanted:
                return data
            if not disk.invents_inodes or len(data) != len(part or range(status.st_size)):
                return None
            # Until rclone has uploaded a file, reading it moves its time. The bytes must decide.
            return data if read() == data else None


def make_folders(path: Path, mode: int = 0o777) -> None:
    """Like `os.makedirs`, which recurses and so fails on a very deep path."""
    missing = []
    while not os.path.lexists(path):
        missing.append(path)
        path = path.parent
    for folder in reversed(missing):
        with suppress(FileExistsError):
            os.mkdir(folder, mode if folder is missing[0] else 0o777)


def retry_if_removed(work: Callable[[], T]) -> T:
    """Anyone may remove an empty folder between our making it and our using it."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(FileNotFoundError):
            return work()
    return work()
