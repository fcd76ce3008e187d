"""Bytes that were rendered once are not rendered again under another name, owner or date."""

import os
import shutil
import subprocess

import pytest

from tests.mirror.library import photo
from tests.support import BLUE, RED, colour_of, eventually, picture

NAMES = {"a.jpg", "trips/b.jpg", "trips/deep/c.jpg"}


@pytest.fixture
def synced(library):
    for name in NAMES:
        library.add(name)
    assert library.sync() == {"generated": 3}
    return library


def test_the_same_bytes_in_the_same_place_are_unchanged(synced):
    for script in [
        "chmod -R g+w photos",
        f"chown -R {os.getuid()}:{os.getgid() or 4321} photos",
        "cp -al photos snapshot",
        "tar cf backup --format=posix photos && rm -r photos && tar xf backup",
        "cp -r photos/trips restored && rm -r photos/trips && mv restored photos/trips",
    ]:
        written = synced.written()
        subprocess.run(["sh", "-ec", script], cwd=synced.base, check=True)
        assert synced.sync() == {"unchanged": 3}, script
        assert synced.written() == written, script
    assert synced.status().current == 3


def test_under_a_new_name_they_are_reused(synced):
    (synced.source / "trips").rename(synced.source / "2020")
    shutil.copy(synced.source / "a.jpg", synced.source / "copy.jpg")
    assert synced.sync() == {"reused": 3, "unchanged": 1, "removed": 2}
    assert synced.result["thumbnails_removed"] == 4
    assert synced.thumbnails() == {"a.jpg", "copy.jpg", "2020/b.jpg", "2020/deep/c.jpg"}


@pytest.mark.slow
def test_two_files_that_swap_names_swap_thumbnails(library):
    red, blue = library.add("a.jpg", photo(RED)), library.add("b.jpg", photo(BLUE))
    library.sync()
    spare = red.rename(library.base / "spare")
    blue.rename(red)
    spare.rename(blue)
    assert sum(library.sync().values()) == 2
    assert [colour_of(library.thumbnail(name)) for name in ("a.jpg", "b.jpg")] == [BLUE, RED]


@pytest.mark.slow
def test_under_watch_a_rename_renders_nothing_and_removes_last(synced):
    # This limit refuses any source that reaches a decoder.
    synced.watch("--json", "--max-decoded-pixels", "1")
    (synced.source / "trips").rename(synced.source / "2020")
    eventually(lambda: len(synced.events()) == 4)
    (synced.source / "a.jpg").rename(synced.source / "2020/a.jpg")
    eventually(lambda: len(synced.events()) == 6)
    kinds = [kind.removeprefix("thumbnail.") for kind, _ in synced.events()]
    assert kinds == ["ready", "ready", "removed", "removed", "ready", "removed"]
    assert synced.thumbnails() == {"2020/a.jpg", "2020/b.jpg", "2020/deep/c.jpg"}
    synced.add("new.jpg")
    eventually(lambda: ("thumbnail.failed", "new.jpg") in synced.events())


@pytest.mark.slow
def test_watch_sees_an_overwrite_that_keeps_size_and_time(library):
    path = library.add("a.bmp", picture(RED, encoding="BMP"))
    library.sync()
    library.watch()
    before = path.stat()
    path.write_bytes(picture(BLUE, encoding="BMP"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    eventually(lambda: colour_of(library.thumbnail("a.bmp")) == BLUE)
