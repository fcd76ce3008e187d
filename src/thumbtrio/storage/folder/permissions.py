"""Gives thumbnails and their folders the permissions that a write's options call for."""

import os
import pwd
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import attrs

from thumbtrio.core.access import EVERYONE, Audience, FolderAccess
from thumbtrio.storage import WriteOptions
from thumbtrio.storage.folder.acl import remove_acl
from thumbtrio.storage.folder.mounts import Disk


class TooOpen(Exception):
    """The file or folder admits more users than its source, and that cannot be changed."""


def current_umask() -> int:
    """`os.umask` can only tell it by setting it, which other threads would see."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_bytes().partition(b"Umask:")[2].split()[0], 8)
    return int(subprocess.check_output(["/bin/sh", "-c", "umask"]), 8)


@attrs.frozen
class Permissions:
    """For one file. `root` is the open --out, and a folder's `height` is 0 for the file's own."""

    options: WriteOptions
    umask: int
    disk: Disk
    root: int

    @property
    def are_given(self) -> bool:
        return self.options.mode is not None or self.options.access is not None

    def new_file_mode(self) -> int:
        """Private until `set_file` has run, unless anyone may read it."""
        return 0o666 if self.options.mode is None and self._readers().is_everyone else 0o600

    def new_folder_mode(self, height: int) -> int:
        is_public = self.options.mode is None and self._folder(height).list.is_everyone
        return 0o777 if is_public else 0o700

    def set_file(self, fd: int) -> None:
        status = os.fstat(fd)
        if (mode := self.options.mode) is None:
            self._admit(fd, status, 0o600, self._readers(), None)
        elif self.disk.is_native and stat.S_IMODE(status.st_mode) != mode:
            os.fchmod(fd, mode)  # Here a refusal is an error, and not the nature of the disk.
        else:
            self._change_mode(fd, status, mode)

    def set_folder(self, fd: int, height: int) -> None:
        """The owner's bits stay as they are."""
        status = os.fstat(fd)
        kept = stat.S_IMODE(status.st_mode) & ~0o077
        if (mode := self.options.mode) is not None:
            self._change_mode(fd, status, kept | mode & 0o066 | (mode & 0o044) >> 2)
        elif not self.options.access or height < len(self.options.access.folders):
            folder = self._folder(height)
            self._admit(fd, status, kept, folder.list, folder.enter)

    def _readers(self) -> Audience:
        return self.options.access.read if self.options.access else EVERYONE

    def _folder(self, height: int) -> FolderAccess:
        folders = self.options.access.folders if self.options.access else ()
        return folders[-1 - height] if height < len(folders) else FolderAccess()

    def _admit(
        self, fd: int, status: os.stat_result, kept: int, read: Audience, enter: Audience | None
    ) -> None:
        """Set the bits of group and others. Only a folder has an audience that may `enter`."""
        if not read.is_everyone:
            status = self._change_owner(fd, status, read, enter)
        readable = read.read_bits(status.st_gid)
        allowed = readable | (enter.execute_bits(status.st_gid) if enter else 0)
        mode = kept | allowed & ~self.umask | status.st_mode & readable >> 1
        if mode & 0o070 and not read.is_everyone:
            remove_acl(fd, self.disk)  # Its entries would share in the group's bits.
        status = self._change_mode(fd, status, mode)
        if status.st_mode & (0o055 if enter else 0o044) & ~allowed:
            # A disk with one mode for all files is private enough if --out itself is.
            root = os.fstat(self.root)
            if root.st_mode & 0o011 & ~read.execute_bits(root.st_gid):
                raise TooOpen

    def _change_owner(
        self, fd: int, status: os.stat_result, read: Audience, enter: Audience | None
    ) -> os.stat_result:
        is_root = os.geteuid() == 0
        uid = read.best_owner(_groups_of) if is_root else status.st_uid
        gid = read.best_group()
        if gid is None and enter:
            gid = enter.best_group()
        if gid is None or not (is_root or gid == os.getegid() or gid in os.getgroups()):
            gid = status.st_gid
        if (uid, gid) == (status.st_uid, status.st_gid):
            return status
        if gid != status.st_gid:  # The new group must not get the old one's bits, even briefly.
            self._change_mode(fd, status, stat.S_IMODE(status.st_mode) & ~0o077)
        with suppress(OSError):  # The bits are then chosen for the group that it has.
            os.fchown(fd, uid, gid)
        return os.fstat(fd)

    def _change_mode(self, fd: int, status: os.stat_result, mode: int) -> os.stat_result:
        """Some disks refuse, and some only pretend: the result is what the file really has."""
        if stat.S_IMODE(status.st_mode) == mode:
            return status
        try:
            os.fchmod(fd, mode)
        except OSError as error:
            if self.disk.is_native and not isinstance(error, PermissionError):
                raise
        return os.fstat(fd)


def _groups_of(uid: int) -> list[int]:
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return []
    return os.getgrouplist(user.pw_name, user.pw_gid)
