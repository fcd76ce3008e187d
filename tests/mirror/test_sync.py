import contextlib
import json
import os
import pty
import shutil
import signal
import subprocess
import termios
import time

import pytest
from PIL import Image

from tests.mirror.library import FLAKY_READS
from tests.support import BLUE, RED, colour_of, eventually, picture


def test_the_main_job(library):
    library.add("trips/a.jpg")
    library.add("trips/a.png", picture(BLUE, encoding="PNG"))
    library.add("notes.txt", b"text")
    done = library.run("sync")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("2 generated, 0 unchanged, 0 removed, 1 skipped, 0 failed in ")
    assert [colour_of(library.thumbnail(f"trips/a.{kind}")) for kind in ("jpg", "png")] == [
        RED,
        BLUE,
    ]
    with Image.open(library.out / "512x512/trips/a.jpg.webp") as image:
        assert (image.format, image.size) == ("WEBP", (512, 341))
    written = library.thumbnail("trips/a.jpg").stat()
    assert library.sync() == {"unchanged": 2, "skipped": 1}
    assert library.thumbnail("trips/a.jpg").stat().st_ctime_ns == written.st_ctime_ns


def test_changes_made_while_stopped(library):
    for name in ("renamed.jpg", "deleted.jpg", "old/moved.jpg", "kept.jpg"):
        library.add(name)
    library.sync()
    (library.source / "renamed.jpg").rename(library.source / "new.jpg")
    (library.source / "deleted.jpg").unlink()
    (library.source / "old").rename(library.source / "2020")
    assert library.sync() == {"reused": 2, "unchanged": 1, "removed": 3}
    assert (
        library.thumbnails()
        == library.thumbnails("512x512")
        == {"new.jpg", "2020/moved.jpg", "kept.jpg"}
    )
    assert not (library.out / "256x256/old").exists()


def test_an_overwrite_that_keeps_size_and_time(library):
    path = library.add("a.bmp", picture(RED, encoding="BMP"))
    library.sync()
    before = path.stat()
    path.write_bytes(picture(BLUE, encoding="BMP"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert library.sync() == {"generated": 1}
    assert colour_of(library.thumbnail("a.bmp")) == BLUE


def test_thumbnails_deleted_or_spoilt_by_hand_come_back(library):
    library.add("a.jpg")
    library.add("b.jpg")
    library.sync()
    library.thumbnail("a.jpg").unlink()
    library.thumbnail("b.jpg").write_bytes(b"")
    assert library.sync() == {"generated": 2}
    assert colour_of(library.thumbnail("a.jpg")) == colour_of(library.thumbnail("b.jpg")) == RED


def test_new_settings_replace_our_files_and_no_others(library):
    library.add("a.jpg")
    library.add("raw/b.jpg")
    library.sync()
    for name in ("notes.txt", "stranger.jpg.webp"):
        (library.out / "512x512" / name).write_bytes(b"not ours")
    flags = ["--size", "256X256", "--size", "64", "--format", "jpg"]
    assert library.sync(*flags) == {"generated": 2}
    assert library.sync("--prune") == {"unchanged": 2}
    assert library.thumbnails() == library.thumbnails("64x64") == {"a.jpg.jpeg", "raw/b.jpg.jpeg"}
    assert library.thumbnails("512x512") == {"notes.txt", "stranger.jpg"}
    assert library.sync(*flags, "--quality", "20", "--exclude", "raw") == {
        "generated": 1,
        "removed": 1,
    }
    assert library.thumbnails() == {"a.jpg.jpeg"}
    assert library.status().outdated == 0


@pytest.mark.slow
def test_earlier_output_is_never_a_source(library):
    library.add("a.jpg")
    for out in ("first", "second", ".thumbs"):
        assert library.sync("--out", library.source / out) == {"generated": 1}
    assert library.thumbnails() == {"a.jpg"}
    library.source /= "first/256x256"
    assert "never taken as sources" in library.run("sync").stderr


def test_any_name_will_do(library):
    names = ["a b.jpg", "100%.jpg", "a%20b.jpg", "#?+&.jpg", "\u00e9.jpg", "e\u0301.jpg", "UP.JPG"]
    names += [os.fsdecode(b"\xff\xfe/\xe9.jpg"), " x\\y\n.jpg", "{width}/%2e%2e/.a.jpg", "-.jpg"]
    long_names = ["x" * 250 + "1.jpg", "x" * 250 + "2.jpg", "\u00e9" * 125 + "3.jpg"]
    for name in names + long_names:
        library.add(name)
    assert library.sync() == {"generated": 14}
    assert len(library.thumbnails()) == 14
    assert library.thumbnails() > set(names)
    assert library.sync() == {"unchanged": 14}
    for name in names + long_names:
        (library.source / name).unlink()
    assert library.sync() == {"removed": 14}
    assert library.thumbnails() == set()


def test_clutter_links_and_pipes(library):
    for name in ("real/a.jpg", ".git/a.jpg", "._a.jpg", "real/@eaDir/a.jpg", "#recycle/a.jpg"):
        library.add(name)
    (library.base / "private").mkdir()
    (library.base / "private/secret.jpg").write_bytes(picture())
    links = {
        "inside.jpg": "real/a.jpg",
        "outside.jpg": "../private/secret.jpg",
        "elsewhere": "../private",
        "through.jpg": "elsewhere/secret.jpg",
        "real/up": "..",
        "loop.jpg": "loop.jpg",
        "dangling.jpg": "nothing",
        "device.jpg": os.devnull,
        "thumbnail.webp": ".thumbs/256x256/real/a.jpg.webp",
    }
    for name, target in links.items():
        (library.source / name).symlink_to(target)
    os.mkfifo(library.source / "pipe.jpg")
    assert library.sync() == {"generated": 1, "reused": 1, "skipped": 1}
    assert library.sync() == {"unchanged": 2, "skipped": 1}
    assert library.thumbnails() == {"real/a.jpg", "inside.jpg"}


@pytest.mark.slow
def test_a_bad_file_stays_reported_until_it_changes(library):
    library.add("good.jpg")
    library.add("bad\x1b[2J.jpg", b"words")
    done = library.run("sync")
    assert done.returncode == 1
    assert (done.stdout + done.stderr).count("bad\\x1b[2J.jpg: not an image") == 1
    assert library.sync() == {"unchanged": 1, "failed": 1}
    status = library.run("status", "--json")
    report = json.loads(status.stdout)
    assert (status.returncode, report["current"], report["pending"], report["failed"]) == (
        1,
        1,
        0,
        1,
    )
    assert report["failures"][0]["source"] == str(library.source / "bad\x1b[2J.jpg")
    library.add("bad\x1b[2J.jpg")
    assert library.sync() == {"generated": 1, "unchanged": 1}
    assert library.run("status").returncode == 0


@pytest.mark.slow
def test_a_retryable_failure_is_tried_three_times(library):
    library.tamper(FLAKY_READS)
    for name in "a.jpg", *(f"flaky/{number}.jpg" for number in range(15)):
        library.add(name)
    outage = library.add("outage", b"")
    done = library.run("sync", "--verbose")
    assert done.returncode == 1
    assert done.stderr.count(f"Will retry {library.source}/flaky/7.jpg") == 3
    assert "1 generated, 0 unchanged, 0 removed, 1 skipped, 15 failed" in done.stdout
    assert "Input/output error" in library.run("status").stdout
    outage.unlink()
    assert library.sync() == {"generated": 15, "unchanged": 1}


def sync_after(library, python):
    library.tamper(python)
    library.add("a.jpg")
    return library.sync()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "method", "reason"),
    [
        ("visit", "Visit.run", "internal error: TypeError"),
        ("orchestrator", "Orchestrator.dispatch", "it was given up on"),
    ],
)
def test_a_bug_is_a_failure_and_never_passes_for_success(library, module, method, reason):
    bug = f"from thumbtrio.pipeline import {module}; {module}.{method} = None"
    assert sync_after(library, bug) == {"failed": 1}
    assert library.failures["a.jpg"].startswith(reason)


@pytest.mark.slow
def test_a_python_that_was_built_without_memfd_create_will_do(library):
    assert sync_after(library, "import os; vars(os).pop('memfd_create', None)") == {"generated": 1}


def test_a_folder_can_move_with_its_thumbnails(library):
    library.add("a.jpg")
    library.sync()
    library.source = library.source.rename(library.base / "moved")
    assert library.sync() == {"unchanged": 1}
    library.source = shutil.copytree(library.source, library.base / "copied")
    assert library.sync() == {"unchanged": 1}


@pytest.mark.slow
def test_an_interrupted_sync_says_so_and_the_next_one_finishes(library):
    for number in range(600):
        library.add(f"{number}.jpg")
    process = library.start("sync", "--jobs", "1")
    eventually(library.thumbnails)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 1
    assert "Stopping" in library.log.read_text()
    assert "Interrupted" in library.log.read_text()
    made = len(library.thumbnails("512x512"))
    assert f"\n{made} generated" in library.log.read_text()
    assert ", 0 failed" in library.log.read_text()
    assert sum(library.sync().values()) == len(library.thumbnails("512x512")) == 600


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(library):
    for number in range(300):
        library.add(f"{number}.jpg")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    process = subprocess.Popen(library.command("sync", "--jobs", "1"), stderr=terminal)
    os.set_blocking(screen, False)
    shown = b""
    while process.poll() is None:
        time.sleep(0.05)
        with contextlib.suppress(BlockingIOError):
            shown += os.read(screen, 65536)
    os.close(terminal)
    os.close(screen)
    assert b"/300" in shown
