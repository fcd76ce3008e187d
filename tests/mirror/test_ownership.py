"""A file that we did not write is never overwritten, truncated or deleted."""

import shutil

import pytest

from tests.support import picture


def test_hand_made_files_stay_and_their_sources_fail(library):
    library.add("a.jpg")
    library.add("corrupt.jpg", b"words")
    theirs = picture(encoding="PNG")
    paths = [library.add(f".thumbs/256x256/{name}.jpg.png", theirs) for name in ("a", "corrupt")]
    assert library.sync("--format", "png") == {"failed": 2}
    assert f"{paths[0]} is in the way" in library.failures["a.jpg"]
    assert library.sync("--force", "--prune") == {"failed": 2}
    for name in "a.jpg", "corrupt.jpg":
        (library.source / name).unlink()
    library.sync("--prune")
    assert [path.read_bytes() for path in paths] == [theirs, theirs]
    assert (library.status().orphans, library.thumbnails("512x512")) == ([], set())


@pytest.mark.slow
def test_deleting_the_state_rebuilds_everything_and_status_names_the_orphans(library):
    for name in "kept.jpg", "gone.jpg":
        library.add(name)
    library.sync("--size", "256")
    shutil.rmtree(library.out / ".thumbtrio-state")
    (library.source / "gone.jpg").unlink()
    assert library.sync() == {"generated": 1}
    assert f"orphan: {library.thumbnail('gone.jpg')}\n" in library.run("status").stdout
    for flags, left in (["--dry-run"], {"kept.jpg", "gone.jpg"}), ([], {"kept.jpg"}):
        library.sync("--prune", *flags)
        assert (library.result["thumbnails_removed"], library.thumbnails()) == (1, left)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "target"),
    [
        (".thumbtrio-tmp", ""),
        (".thumbtrio-state", ""),
        (".thumbtrio-state/lock", "letter"),
        (".thumbtrio-state/records.db", "letter"),
        (".thumbtrio-state/queue.db-wal", "letter"),
        (".thumbtrio.json", "letter"),
        ("256x256/a.jpg.webp", "letter"),
        ("", ""),
    ],
)
def test_no_link_in_out_is_followed(library, link, target):
    library.add("a.jpg")
    (documents := library.base / "documents").mkdir()
    (documents / "letter").write_text("Dear all")
    (library.out / link).parent.mkdir(parents=True, exist_ok=True)
    (library.out / link).symlink_to(documents / target)
    done = library.run("sync")
    assert [(path.name, path.read_text()) for path in documents.iterdir()] == [
        ("letter", "Dear all")
    ]
    assert done.returncode == 0 or str(library.out / link) in done.stdout + done.stderr


def test_the_trash_and_snapshots_of_other_programs_are_left_out(library):
    folders = "@Recycle", "@Recently-Snapshot", "#snapshot", "$RECYCLE.BIN", "My.photoslibrary"
    for name in *(f"share/{folder}/a.jpg" for folder in folders), ".trashed-17-a.jpg":
        library.add(name)
    assert library.sync() == {"skipped": 1}
    assert library.thumbnails() == set()
