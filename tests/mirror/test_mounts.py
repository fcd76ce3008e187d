"""The commands on real file systems, which come and go."""

import shutil
import subprocess

import pytest

from tests.disks.mounts import FUSE
from tests.mirror.library import photo
from tests.support import BLUE, colour_of, eventually

pytestmark = pytest.mark.slow


def test_a_disk_below_source_that_goes_away_keeps_its_thumbnails(library, mount):
    disk = mount("bind", library.source / "card")
    for name in "a.jpg", "card/b.jpg", "card/deep/c.jpg", "emptied/d.jpg":
        library.add(name)
    library.sync()
    disk.unmount()
    library.add("card/.DS_Store", b"Finder")
    (library.source / "emptied/d.jpg").unlink()
    assert library.sync("--prune") == {"unchanged": 1, "removed": 1, "skipped": 1, "failed": 1}
    assert "--allow-empty" in library.failures["card"]
    assert library.status().failed == library.sync()["failed"] == 1
    assert library.thumbnails() == {"a.jpg", "card/b.jpg", "card/deep/c.jpg"}
    disk.mount()
    assert library.sync() == {"unchanged": 3}
    disk.unmount()
    assert library.sync("--allow-empty") == {"unchanged": 1, "removed": 2, "skipped": 1}
    assert library.thumbnails() == {"a.jpg"}


def test_a_bare_mount_point_with_clutter_is_not_an_empty_source(library, mount):
    library.use_outside_folder()
    library.add(".DS_Store", b"Finder")
    disk = mount("bind", library.source)
    library.add("a.jpg")
    library.sync()
    disk.unmount()
    done = library.run("sync")
    assert (done.returncode, "--allow-empty" in done.stderr) == (1, True)
    assert library.thumbnails() == {"a.jpg"}


def test_watch_outlasts_a_disk_below_source(library, mount):
    disk = mount("bind", library.source / "disk")
    library.add("disk/a.jpg")
    library.sync()
    library.watch("--json", "--rescan", "0.5")
    disk.unmount()
    eventually(lambda: "--allow-empty" in library.log.read_text())
    disk.mount()
    library.add("disk/b.jpg")
    assert eventually(library.events) == [("thumbnail.ready", "disk/b.jpg")]
    assert library.thumbnails() == {"disk/a.jpg", "disk/b.jpg"}


@pytest.mark.parametrize("kind", ["bind", "exfat"])
def test_watch_waits_for_an_out_that_is_unmounted(library, mount, kind):
    disk = mount(kind, library.base / "disk")
    library.out = disk.path / "thumbs"
    library.flags += ["--out", library.out]
    library.add("a.jpg")
    library.sync()
    process = library.watch("--json")
    subprocess.run(["umount", "--lazy", disk.path], check=True)
    library.add("b.jpg")
    eventually(lambda: "waiting for it" in library.log.read_text())
    assert list(disk.path.iterdir()) == []
    disk.is_mounted = False
    disk.close()
    disk.mount()
    eventually(lambda: library.thumbnails() == {"a.jpg", "b.jpg"})
    assert ("thumbnail.ready", "a.jpg") not in library.events()
    process.terminate()
    assert process.wait() == 0


@pytest.mark.parametrize("kind", FUSE)
def test_a_remount_costs_no_work_and_the_state_is_local(library, mount, kind):
    disk = mount(kind, library.source)
    for name in "a.jpg", "trips/b.jpg":
        library.add(name)
    assert library.sync() == {"generated": 2}
    assert library.sync() == {"unchanged": 2}
    disk.unmount()
    disk.mount()
    assert library.sync() == {"unchanged": 2}
    assert (library.status().current, library.status().orphans) == (2, [])
    assert not (library.out / ".thumbtrio-state").exists()
    library.add("a.jpg", photo(BLUE) + b"longer")
    shutil.rmtree(library.source / "trips")
    assert library.sync() == {"generated": 1, "removed": 1}
    assert (library.thumbnails(), colour_of(library.thumbnail("a.jpg"))) == ({"a.jpg"}, BLUE)


@pytest.mark.parametrize("command", ["sync", "watch"])
def test_a_rename_that_changes_only_case_settles(library, mount, command):
    mount("exfat", library.source)
    for name in "a.jpg", "trips/b.jpg":
        library.add(name)
    library.sync()
    if command == "watch":
        process = library.watch()
    for old, new in ("a.jpg", "A.jpg"), ("trips", "Trips"):
        (library.source / old).rename(library.source / new)
    if command == "watch":
        eventually(lambda: library.thumbnails() == {"A.jpg", "Trips/b.jpg"})
        eventually(lambda: (status := library.status()).current == 2 and not status.outdated)
        process.terminate()
        process.wait()
    else:
        assert "failed" not in library.sync()
    assert library.sync() == {"unchanged": 2}
    assert library.thumbnails() == library.thumbnails("512x512") == {"A.jpg", "Trips/b.jpg"}


def test_watch_outlasts_the_removal_of_empty_folders(library):
    library.add("first.jpg")
    library.sync()
    library.watch()
    for name in "a.jpg", "new/b.jpg":
        subprocess.run(["find", library.source, "-type", "d", "-empty", "-delete"], check=True)
        library.add(name)
        eventually(library.thumbnail(name).exists)
    assert "Will retry" not in library.log.read_text()


def test_1100_nested_folders(library):
    path, name = library.source, "d/" * 1100 + "a.jpg"
    for _ in range(1100):
        (path := path / "d").mkdir()
    library.add(name)
    try:
        assert library.sync() == {"generated": 1}
        assert library.ls()[name]["state"] == "current"
        library.watch()
        library.add(name, photo(BLUE))
        eventually(lambda: colour_of(library.thumbnail(name)) == BLUE)
        subprocess.run(["rm", "-r", library.source / "d"], check=True)
        eventually(lambda: not (library.out / "256x256/d").exists())
    finally:
        library.stop()
        subprocess.run(["rm", "-rf", library.source], check=True)  # shutil.rmtree recurses.


@pytest.mark.parametrize("role", ["source", "out"])
def test_watch_outlasts_a_share_whose_connection_breaks(library, mount, role):
    if role == "out":
        library.use_outside_folder()
    disk = mount("sshfs", getattr(library, role))
    library.add("a.jpg")
    library.sync()
    process = library.watch("--rescan", "0.5", "--json")
    disk.break_connection()
    eventually(lambda: "ERROR" in library.log.read_text())
    disk.close()
    disk.mount()
    library.add("b.jpg")
    eventually(lambda: library.events() or process.poll() is not None)
    assert library.events() == [("thumbnail.ready", "b.jpg")], library.log.read_text()
    assert library.thumbnails() == {"a.jpg", "b.jpg"}
