"""A whole folder that release 0.1.0 looked after. For a bucket, see tests/fleet."""

import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from PIL import Image

from tests.mirror.library import photo
from tests.stored.library import MIGRATED, SIZES, restore_folder, sizes_in
from tests.support import BLUE, colour_of, eventually

pytestmark = pytest.mark.slow


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_looking_changes_nothing_and_a_sync_rewrites_no_thumbnail(library):
    restore_folder(library.source)
    files, thumbnails = everything_in(library.source), library.written()
    status = library.status()
    assert (status.current, status.pending + status.failed, status.orphans) == (2, 1, [])
    assert library.ls()["a.jpg"]["state"] == "current"
    assert library.sync("--dry-run")["unchanged"] == 2
    assert everything_in(library.source) == files

    assert library.sync() == library.sync() == MIGRATED
    assert library.written() == thumbnails
    described = library.ls()
    assert sizes_in(described.values()) == SIZES
    assert described["a.jpg"]["thumbhash"]
    assert described["raw/c.jpg"]["reason"] == "it is excluded"

    (library.source / "a.jpg").rename(library.source / "b.jpg")
    assert library.sync() == {"reused": 1, "unchanged": 1, "removed": 1, "failed": 1}


def test_only_the_thumbnails_that_were_wrong_are_made_again(library):
    def misread(source):
        for size in "64x64", "128x96":
            with Image.open(path := source / f".thumbs/{size}/a.jpg.webp") as right:
                right.point(lambda level: level * 0.7).save(path, quality=70)

    restore_folder(library.source, before_recording=misread)
    before = library.written()
    assert library.sync("--size", "64") == {"generated": 1, "unchanged": 1, "failed": 1}
    after = library.written()
    assert {str(path).rpartition("/")[2] for path in after if after[path] != before[path]} == {
        "a.jpg.webp"
    }
    for size in "64x64", "128x96":
        assert colour_of(library.out / size / "a.jpg.webp") == colour_of(library.source / "a.jpg")
    assert library.sync() == MIGRATED


def test_what_changed_before_the_upgrade_is_followed(library):
    restore_folder(library.source)
    library.add("a.jpg", photo(BLUE))
    shutil.rmtree(library.source / "trips")
    assert library.sync() == {"generated": 1, "removed": 1, "failed": 1}
    assert library.thumbnails("64x64") == {"a.jpg"}
    assert colour_of(library.out / "64x64/a.jpg.webp") == BLUE


def test_a_private_pictures_thumbnails_become_private(library):
    restore_folder(library.source)
    (library.source / "trips").chmod(0o700)
    assert library.sync() == MIGRATED
    assert (library.out / "64x64/trips/b c.png.webp").stat().st_mode & 0o077 == 0
    assert (library.out / ".thumbtrio-state").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("when", ["before", "after"])
def test_deleting_the_state_still_rebuilds_everything(library, when):
    restore_folder(library.source)
    if when == "after":
        library.sync()
    shutil.rmtree(library.out / ".thumbtrio-state")
    shutil.rmtree(library.source / "trips")
    assert library.sync() == {"generated": 1, "failed": 1}
    assert len(library.status().orphans) == 2
    library.sync("--prune")
    assert library.thumbnails("64x64") == library.thumbnails("128x96") == {"a.jpg"}


def test_a_file_made_by_hand_after_the_last_old_run_stays(library):
    restore_folder(library.source)
    library.add("new.jpg")
    time.sleep(0.02)
    theirs = library.add(".thumbs/64x64/new.jpg.webp", b"made by hand")
    assert library.sync() == {"unchanged": 2, "failed": 2}
    assert theirs.read_bytes() == b"made by hand"


def test_a_migration_that_is_killed_again_and_again_goes_on(library):
    restore_folder(library.source, copies=1100)  # More than one transaction of records.
    thumbnails, dice = library.written(), random.Random(0)

    def count(query):
        with closing(sqlite3.connect(library.out / ".thumbtrio-state/records.db")) as db:
            try:
                return db.execute(query).fetchone()[0]
            except sqlite3.OperationalError:
                return 0

    moments = [
        lambda: '"format": 2' in (library.out / ".thumbtrio.json").read_text(),
        lambda: count("SELECT count(*) FROM sources"),
        lambda: count("SELECT count(digest) FROM sources") > 100,
    ]
    for has_come in moments:
        process = library.start("sync")
        eventually(has_come)
        time.sleep(dice.random() / 50)
        process.kill()
        process.wait()
        assert library.status().current == 1102
    assert library.sync() == {"unchanged": 1102, "failed": 1}
    assert library.written() == thumbnails
    assert count("SELECT count(digest) FROM sources") == 1102
