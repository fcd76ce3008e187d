"""Walks a tree in parts of bounded size, with no recursion and nothing left open between parts."""

import os
import stat
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import attrs

from thumbtrio.core.access import Origin
from thumbtrio.storage.folder.files import ABSENT, MARKER, Descriptor

Context = TypeVar("Context")
Listed = tuple[str, Origin]  # A file's identity, and its origin's key.
Describe = Callable[[str, os.stat_result], Listed | None]

_PART = 1000


@attrs.frozen
class Entries:
    """Part of one folder, whose path is blank or ends in `/`."""

    folder: str
    files: dict[str, Listed] = attrs.field(factory=dict)  # By name.
    subfolders: list[str] = attrs.field(factory=list)
    errors: dict[str, OSError] = attrs.field(factory=dict)  # By path.


class Walkable(Protocol[Context]):
    def open_folder(self, folder: str) -> Descriptor: ...

    def describer(self, folder: str, fd: int, parent: Context) -> tuple[Describe, Context]:
        """How to describe whatever in a folder is no folder, and its subfolders' `parent`."""


def walk(
    tree: Walkable[Context], top: str, parent: Context, enters: Callable[[str], bool]
) -> Iterator[Entries]:
    """Everything below `top`. A subfolder with a marker is another run's output, and left out."""
    pending = [(top, parent)]
    while pending:
        folder, parent = pending.pop()
        try:
            with tree.open_folder(folder) as opened:
                if folder and os.access(MARKER, os.F_OK, dir_fd=opened.fd, follow_symlinks=False):
                    continue
                describe, context = tree.describer(folder, opened.fd, parent)
                names = os.listdir(opened.fd)
                entries = _examine(folder, opened.fd, names, describe)
            while True:
                pending += [(path, context) for path in entries.subfolders if enters(path)]
                yield entries
                if not names:
                    break
                with tree.open_folder(folder) as opened:
                    entries = _examine(folder, opened.fd, names, describe)
        except OSError as error:
            if not folder:
                raise
            if error.errno not in ABSENT:
                yield Entries(folder, errors={folder: error})


def _examine(folder: str, fd: int, names: list[str], describe: Describe) -> Entries:
    """Takes one part off the end of `names`."""
    entries = Entries(folder)
    for name in names[-_PART:]:
        try:
            status = os.lstat(name, dir_fd=fd)
            if stat.S_ISDIR(status.st_mode):
                entries.subfolders.append(f"{folder}{name}/")
            elif listed := describe(name, status):
                entries.files[name] = listed
        except FileNotFoundError:
            pass
        except OSError as error:
            entries.errors[folder + name] = error
    del names[-_PART:]
    return entries
