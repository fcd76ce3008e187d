"""The mount table, and what each kind of file system can be trusted with."""

import functools
import os
import select
import sys
import threading
import time
from collections.abc import Mapping

import attrs
import psutil

_FAT = {"vfat", "msdos", "exfat"}
_FUSE = {"fuse", "fuseblk", "macfuse", "osxfuse"}
_SHARES_WITHOUT_INODES = {"cifs", "smb3", "smbfs", "afpfs", "webdav", "vboxsf"}
_SHARES = {"nfs", "nfs4", "9p", "virtiofs", "ceph", "lustre", "gpfs", "beegfs", "afs"}
# Others derive the id that statvfs gives from the device number, which a reboot changes.
_WITH_LASTING_ID = {"ext2", "ext3", "ext4", "btrfs", "zfs", "tmpfs"}
_MAX_AGE = 1.0  # Linux announces a mount, but not the renaming of a folder above one.


@attrs.frozen
class Disk:
    """A mounted file system. `mount_point` ends in `/`."""

    mount_point: str
    kind: str

    @functools.cached_property
    def invents_inodes(self) -> bool:
        return self.kind in _FAT | _FUSE | _SHARES_WITHOUT_INODES

    @functools.cached_property
    def is_native(self) -> bool:
        """Local, with real inode numbers, permissions and shared memory maps."""
        return not self.invents_inodes and self.kind not in _SHARES

    def identity(self, status: os.stat_result) -> str:
        """Names a version of a file, and survives a remount."""
        # No program can set the change time, so it reveals an overwrite that keeps size and mtime.
        if not self.invents_inodes:
            return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
        changed = status.st_mtime_ns if self.kind in _FAT else status.st_ctime_ns  # FAT has none.
        return f"{status.st_size}-{status.st_mtime_ns}-{changed}"

    def inode(self, status: os.stat_result) -> int:
        """Zero where the number would not survive a remount."""
        return 0 if self.invents_inodes else status.st_ino

    def volume(self) -> int:
        """Tells apart disks whose top folders have the same inode number. Zero if unknown."""
        return os.statvfs(self.mount_point).f_fsid if self.kind in _WITH_LASTING_ID else 0


_UNLISTED = Disk("/", "")  # As in a chroot.


class _MountTable:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._disks: dict[str, Disk] = {}
        self._expires = 0.0
        self._changes = select.poll()
        if sys.platform == "linux":
            self._changes.register(os.open("/proc/self/mounts", os.O_RDONLY), select.POLLPRI)

    def current(self) -> Mapping[str, Disk]:
        with self._lock:
            if self._changes.poll(0) or time.monotonic() > self._expires:
                disks = [
                    Disk(os.path.join(mount.mountpoint, ""), mount.fstype.partition(".")[0])
                    for mount in psutil.disk_partitions(all=True)
                ]
                self._disks = {disk.mount_point: disk for disk in disks}
                self._expires = time.monotonic() + _MAX_AGE
            return self._disks


_table = functools.cache(_MountTable)
os.register_at_fork(after_in_child=_table.cache_clear)  # Only one reader hears of each change.


def mounted_disks() -> Mapping[str, Disk]:
    """By mount point."""
    return _table().current()


def disk_at(folder: str) -> Disk:
    """The disk that a real path, ending in `/`, is on or would be on."""
    disks, end = mounted_disks(), len(folder)
    while end:
        if disk := disks.get(folder[:end]):
            return disk
        end = folder.rfind("/", 0, end - 1) + 1
    return _UNLISTED
