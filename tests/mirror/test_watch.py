import os
import shutil
import signal
import subprocess

import pytest

from tests.support import BLUE, colour_of, eventually, picture

pytestmark = pytest.mark.slow


def becomes(library, *names):
    eventually(lambda: library.thumbnails() == library.thumbnails("512x512") == set(names))


def test_follows_files_and_folders(library):
    source, outside = library.source, library.base / "outside"
    library.add("first.jpg")
    library.watch()
    becomes(library, "first.jpg")

    odd = os.fsdecode(b"\xff #.jpg")
    library.add(f"new/deep/{odd}")
    (source / "first.jpg").rename(source / "renamed.jpg")
    becomes(library, "renamed.jpg", f"new/deep/{odd}")

    (source / "new").rename(source / "within")
    becomes(library, "renamed.jpg", f"within/deep/{odd}")

    (source / "within").rename(outside)
    becomes(library, "renamed.jpg")

    outside.rename(source / "back")
    becomes(library, "renamed.jpg", f"back/deep/{odd}")

    library.add(f"back/deep/{odd}", picture(BLUE))
    eventually(lambda: colour_of(library.thumbnail(f"back/deep/{odd}")) == BLUE)

    (source / "back").rename(source / ".hidden")
    (source / "renamed.jpg").unlink()
    becomes(library)
    assert "ERROR" not in library.log.read_text()


def test_a_folder_that_slipped_out_of_the_watch_is_soon_back_in(library):
    library.add("first.jpg")
    library.watch()
    album = library.source / "album"
    album.mkdir(0o300)  # It cannot be watched while it cannot be read.
    eventually(lambda: "album/: cannot be read" in library.log.read_text())
    library.add("album/a.jpg")
    album.chmod(0o700)
    becomes(library, "first.jpg", "album/a.jpg")
    library.add("album/b.jpg")
    becomes(library, "first.jpg", "album/a.jpg", "album/b.jpg")


def test_a_slow_copy_ends_with_the_whole_picture(library):
    library.add("first.jpg")
    library.watch()
    data = picture(BLUE, (2000, 2000))
    with open(library.source / "slow.jpg", "wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        eventually(lambda: "slow.jpg" in library.log.read_text())
        assert not library.thumbnail("slow.jpg").exists()
        file.write(data[len(data) // 2 :])
    becomes(library, "first.jpg", "slow.jpg")
    assert colour_of(library.thumbnail("slow.jpg")) == BLUE
    eventually(lambda: library.run("status").returncode == 0)


def test_a_rescan_heals_what_the_watcher_cannot_see(library):
    os.link(library.add("a.jpg"), library.base / "other name")
    library.add("b.jpg")
    library.watch("--rescan", "0.5")
    becomes(library, "a.jpg", "b.jpg")
    (library.base / "other name").write_bytes(picture(BLUE))
    library.thumbnail("b.jpg").unlink()
    eventually(lambda: colour_of(library.thumbnail("a.jpg")) == BLUE)
    becomes(library, "a.jpg", "b.jpg")


def test_deleting_every_thumbnail_starts_afresh(library):
    library.add("a.jpg")
    library.watch()
    becomes(library, "a.jpg")
    library.out.rename(library.base / "bin")
    becomes(library, "a.jpg")


def test_a_disk_that_goes_away_loses_no_thumbnails(library):
    library.use_outside_folder()
    library.add("a.jpg")
    library.watch("--rescan", "0.3")
    becomes(library, "a.jpg")
    disk = library.source.rename(library.base / "unmounted")
    library.source.mkdir()
    eventually(lambda: "--allow-empty" in library.log.read_text())
    assert library.thumbnails() == {"a.jpg"}
    shutil.copy(disk / "a.jpg", disk / "b.jpg")
    disk.rename(library.source)
    becomes(library, "a.jpg", "b.jpg")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_one_run_at_a_time_until_a_signal(library, number):
    library.add("a.jpg")
    process = library.watch()
    second = library.run("sync")
    assert (second.returncode, "already running" in second.stderr) == (2, True)
    eventually(lambda: library.run("status").stdout.startswith("1 current, 0 pending"))
    os.killpg(process.pid, number)
    assert process.wait() == 0
    assert library.sync() == {"unchanged": 1}


def test_watch_prunes_once_the_successors_exist(library):
    library.add("a.jpg")
    library.sync()
    library.watch("--size", "64", "--prune")
    becomes(library)
    assert library.thumbnails("64x64") == {"a.jpg"}


def test_watch_ends_when_the_reader_of_its_events_does(library):
    library.add("a.jpg")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(library.command("watch", "--json", "--quiet"), **pipes) as process:
        library.started.append(process)
        process.stdout.readline()
        process.stdout.close()
        library.add("b.jpg")
        assert (process.stderr.read(), process.wait()) == ("", 0)
