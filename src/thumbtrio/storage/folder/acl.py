"""Who has a right to a file, by its mode and its POSIX access control list."""

import errno
import os
import struct
import sys

from thumbtrio.core.access import EVERYONE, Audience, Permission
from thumbtrio.storage.folder.mounts import Disk

READ, ENTER = 0o4, 0o1

_ATTRIBUTE = "system.posix_acl_access"
_NAMED_USER, _OWNING_GROUP, _NAMED_GROUP = 0x02, 0x04, 0x08
_NO_ACL = (errno.ENODATA, errno.ENOTSUP, errno.ENOSYS, errno.ENOENT)


def read_acl(file: str | int, disk: Disk) -> bytes:
    """Blank if the file has none."""
    if sys.platform != "linux":
        return b""
    try:
        return os.getxattr(file, _ATTRIBUTE)
    except OSError as error:
        # rclone answers every question about attributes with EIO.
        if error.errno in _NO_ACL or (error.errno == errno.EIO and disk.invents_inodes):
            return b""
        raise


def remove_acl(fd: int, disk: Disk) -> None:
    if sys.platform == "linux" and read_acl(fd, disk):
        os.removexattr(fd, _ATTRIBUTE)


def audience(status: os.stat_result, acl: bytes, right: int) -> Audience:
    """Errs on the narrow side: an entry that grants is ignored, one that denies closes a class."""
    owner = bool(status.st_mode >> 6 & right)
    mask = status.st_mode >> 3 & right  # With an ACL, the group's bits limit all its entries.
    group, others = owner and bool(mask), owner and bool(status.st_mode & right)
    for tag, rights, _ in struct.iter_unpack("<HHI", acl[4:]):
        if not rights & mask:
            group = group and tag not in (_NAMED_USER, _OWNING_GROUP)
            others = others and tag not in (_NAMED_USER, _NAMED_GROUP)
    if group and others:
        return EVERYONE
    return Audience((Permission(status.st_uid, status.st_gid, owner, group, others),))
