"""What the tests of folder storage share."""

import os
import stat
from contextlib import aclosing, contextmanager

import pytest

from thumbtrio.core.errors import ServiceError
from thumbtrio.storage import WriteOptions

SOURCE, OUT = "folder://source/", "folder://out/"
WEBP = "image/webp"


def put(path, mode=0o644, data=b"picture"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if mode != 0o644:
        path.chmod(mode)
    return path


def nest(top, depth, name="d"):
    """Makes that many folders, each inside the last, and in the deepest a.jpg. Returns its path."""
    fd = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=fd)
        parent, fd = fd, os.open(name, os.O_RDONLY, dir_fd=fd)
        os.close(parent)
    os.close(os.open("a.jpg", os.O_CREAT, 0o644, dir_fd=fd))
    os.close(fd)
    return f"{name}/" * depth + "a.jpg"


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


async def listed(storage, prefix):
    async with aclosing(storage.list(prefix)) as pages:
        return {version.address: version async for page in pages for version in page.objects}


async def options_for(sources, path):
    return WriteOptions(access=(await sources.stat(SOURCE + path)).origin.access)


async def copy(sources, outputs, path):
    """Writes the thumbnail of a source, in the variant `v`."""
    return await outputs.write(f"{OUT}v/{path}", b"small", WEBP, await options_for(sources, path))


@contextmanager
def refused(code, match=None):
    with pytest.raises(ServiceError, match=match) as refusal:
        yield
    assert refusal.value.code is code


@contextmanager
def acting_as(uid, *groups):
    """For every thread of this process, which must be root's. The user's own group is `uid`."""
    before = os.getegid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(before[0])
        os.setgroups(before[1])
