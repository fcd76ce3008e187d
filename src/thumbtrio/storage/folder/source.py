"""SOURCE, by relative path. Every call blocks, and raises OSError.

Only regular files count. A link to a file counts if it leads to one below the root. Links to
folders, and folders that hold thumbtrio's marker, are treated as absent.
"""

import os
import stat
from collections.abc import Callable, Iterator

import attrs
from xxhash import xxh3_64_hexdigest

from thumbtrio.core.access import EVERYONE, Access, FolderAccess, Origin
from thumbtrio.core.addresses import Resource
from thumbtrio.storage.folder import listing
from thumbtrio.storage.folder.absence import Directory, describe_folders
from thumbtrio.storage.folder.acl import ENTER, READ, audience, read_acl
from thumbtrio.storage.folder.files import (
    ABSENT,
    AS_FOLDER,
    MARKER,
    Descriptor,
    read_version,
    status_of,
)
from thumbtrio.storage.folder.mounts import Disk, disk_at, mounted_disks
from thumbtrio.storage.folder.spelling import Spellings


@attrs.frozen
class _Folder:
    """`key` and `access` sum up every folder from the root down to this one."""

    path: str  # In full, ending in `/`.
    status: os.stat_result
    disk: Disk
    key: str
    access: FolderAccess


@attrs.frozen
class _File:
    path: str
    status: os.stat_result
    folders: list[_Folder]
    link_folders: list[_Folder] = attrs.field(factory=list)  # Those above a link that led here.

    @property
    def disk(self) -> Disk:
        return self.folders[-1].disk

    @property
    def key(self) -> str:
        link = self.link_folders[-1].key if self.link_folders else ""
        return _key(link + self.folders[-1].key, self.status)


class SourceTree:
    def __init__(self, root: str) -> None:
        self.root = os.path.join(root, "")
        self._spellings = Spellings(sole_writer=False)

    def stat(self, address: str, path: str) -> Resource | None:
        if not (file := self._find(path)):
            return None
        status, above = file.status, file.link_folders or file.folders
        readers = above[-1].access.enter & file.folders[-1].access.enter
        readers &= audience(status, read_acl(self.root + file.path, file.disk), READ)
        access = Access(readers, tuple(folder.access for folder in above))
        target = (file.path, _directories(file.folders)) if file.link_folders else None
        origin = Origin(file.key, access, describe_folders(_directories(above), target))
        return Resource(
            address, file.disk.identity(status), status.st_size, status.st_mtime, origin
        )

    def read(self, path: str, wanted: str, part: range | None = None) -> bytes | None:
        file = self._find(path)
        return read_version(self.root + file.path, wanted, file.disk, part=part) if file else None

    def walk(self, top: str, enters: Callable[[str], bool]) -> Iterator[listing.Entries]:
        self._spellings.forget()
        try:
            folders = self._descend(top.split("/")[:-1], check_spelling=True)
        except OSError as error:
            if not top or error.errno in ABSENT:
                raise
            yield listing.Entries(top, errors={top: error})
            return
        if folders:
            yield from listing.walk(self, top, folders[-2] if top else None, enters)

    def open_folder(self, folder: str) -> Descriptor:
        return Descriptor((self.root + folder).rstrip("/") or "/", AS_FOLDER)

    def describer(
        self, folder: str, fd: int, parent: _Folder | None
    ) -> tuple[listing.Describe, _Folder | None]:
        path = self.root + folder
        disk = mounted_disks().get(path, parent.disk) if parent else disk_at(path)
        here = _folder(path, os.fstat(fd), disk, parent)
        origins: dict[tuple[int, int, int], Origin] = {}

        def describe(name: str, status: os.stat_result) -> listing.Listed | None:
            if stat.S_ISREG(status.st_mode):
                rights = status.st_mode, status.st_uid, status.st_gid
                if not (origin := origins.get(rights)):
                    origin = origins[rights] = Origin(_key(here.key, status))
                return disk.identity(status), origin
            file = self._find(folder + name)
            return (file.disk.identity(file.status), Origin(file.key)) if file else None

        return describe, here

    def _find(self, path: str) -> _File | None:
        file = self._look_up(path, check_spelling=True)
        if file and stat.S_ISLNK(file.status.st_mode):
            file = self._follow(file)
        return file if file and stat.S_ISREG(file.status.st_mode) else None

    def _follow(self, link: _File) -> _File | None:
        try:
            os.stat(self.root + link.path)  # The kernel limits a chain of links; realpath does not.
            target = os.path.realpath(self.root + link.path, strict=True)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise
        if not target.startswith(self.root):
            return None
        file = self._look_up(target.removeprefix(self.root), check_spelling=False)
        return attrs.evolve(file, link_folders=link.folders) if file else None

    def _look_up(self, path: str, check_spelling: bool) -> _File | None:
        *names, name = path.split("/")
        folders = self._descend(names, check_spelling)
        status = self._entry(folders[-1], name, check_spelling) if folders else None
        return _File(path, status, folders) if status else None

    def _descend(self, names: list[str], check_spelling: bool) -> list[_Folder]:
        """The root and each of these folders, or nothing if one is absent."""
        folders = [_folder(self.root, os.stat(self.root), disk_at(self.root), None)]
        disks = mounted_disks()
        for name in names:
            parent = folders[-1]
            status, path = self._entry(parent, name, check_spelling), f"{parent.path}{name}/"
            if not status or not stat.S_ISDIR(status.st_mode):
                return []
            if os.access(path + MARKER, os.F_OK, follow_symlinks=False):
                return []
            folders.append(_folder(path, status, disks.get(path, parent.disk), parent))
        return folders

    def _entry(self, folder: _Folder, name: str, check_spelling: bool) -> os.stat_result | None:
        status = status_of(folder.path + name)
        if status and check_spelling:
            return (
                status if self._spellings.real(folder.path, folder.status, name) == name else None
            )
        return status


def _folder(path: str, status: os.stat_result, disk: Disk, parent: _Folder | None) -> _Folder:
    acl = read_acl(path, disk)
    enter = (parent.access.enter if parent else EVERYONE) & audience(status, acl, ENTER)
    access = FolderAccess(enter, enter & audience(status, acl, READ))
    # Whether the root is a mount point differs between the machines and containers that share it.
    above = f"{parent.key} {disk.mount_point == path}" if parent else ""
    key = _key(f"{above} {disk.inode(status)} {acl.hex()}", status)
    return _Folder(path, status, disk, key, access)


def _key(context: str, status: os.stat_result) -> str:
    return xxh3_64_hexdigest(f"{context} {status.st_mode} {status.st_uid} {status.st_gid}".encode())


def _directories(folders: list[_Folder]) -> list[Directory]:
    return [Directory.of(folder.path, folder.status, folder.disk) for folder in folders]
