"""A real, small file system, mounted in a namespace of the test's own."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import THUMBTRIO, eventually


@pytest.fixture
def disk(library):
    """`library.out` is on the disk. The result is its root, as this process can reach it."""
    point = library.base / "disk"
    point.mkdir()
    script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && read _'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    if not shutil.which("unshare"):
        pytest.skip("needs Linux's unshare")
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, point], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system does not let a user mount a tmpfs")
        enter = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        library.command = lambda name, *flags: [
            *(*enter, *THUMBTRIO, name, library.source, "--out", point / "out"),
            *(*library.flags, *flags),
        ]
        library.spawns = True
        root = Path(f"/proc/{holder.pid}/root{point}")
        library.out = root / "out"
        yield root


def fill(disk, leaving=0):
    with suppress(OSError), open(disk / "ballast", "wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    os.truncate(disk / "ballast", (disk / "ballast").stat().st_size - leaving)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["on the disk", "elsewhere"])
@pytest.mark.parametrize("leaving", [0, 200_000])
def test_sync_fails_clearly_and_finishes_once_there_is_room(library, disk, state, leaving):
    if state == "elsewhere":
        library.flags += ["--state", library.base / "state"]
    library.add("first.jpg")
    library.sync()
    for number in range(40):
        library.add(f"{number}.jpg")
    fill(disk, leaving)
    done = library.run("sync")
    assert done.returncode == 1
    assert any(words in done.stdout + done.stderr for words in ("No space left", "disk is full"))
    assert all(path.stat().st_size for path in library.out.glob("*x*/*"))
    (disk / "ballast").unlink()
    assert sum(library.sync().values()) == len(library.thumbnails()) == 41
    assert list((library.out / ".thumbtrio-tmp").iterdir()) == []


@pytest.mark.slow
def test_watch_outlasts_a_full_disk(library, disk):
    library.add("first.jpg")
    process = library.watch("--rescan=1", "--nack-redelivery-delay-secs=1")
    eventually(lambda: library.thumbnails("512x512"))
    fill(disk)
    library.add("second.jpg")
    eventually(lambda: any(w in library.log.read_text() for w in ("No space left", "disk is full")))
    (disk / "ballast").unlink()
    eventually(lambda: library.thumbnails("512x512") == {"first.jpg", "second.jpg"})
    assert process.poll() is None
