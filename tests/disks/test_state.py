"""The state is private, local and locked, and no link in it is followed."""

import fcntl
import itertools
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from xxhash import xxh3_64_hexdigest

from tests.disks.folders import OUT, mode_of, put
from tests.disks.mounts import run
from thumbtrio.core.errors import UsageError
from thumbtrio.mirror.state import check_state, default_state, locked_state


@pytest.fixture
def state(base):
    return base / "out/.thumbtrio-state"


def locked(path, former=None, owned=True):
    return locked_state(path, former=former, owned=owned)


def leave_a_killed_run(folder, scratch):
    """A database whose only row is still in its log."""
    scratch.mkdir()
    with closing(sqlite3.connect(scratch / "records.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 'kept'")
        shutil.copytree(scratch, folder, copy_function=shutil.copyfile)
    shutil.rmtree(scratch)


def rows(folder):
    with closing(sqlite3.connect(folder / "records.db")) as database:
        return database.execute("SELECT * FROM t").fetchall()


def test_the_default_is_inside_a_folder_and_at_home_for_a_bucket(base, state, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(base / "home"))
    assert default_state(base / "out", OUT) == state
    assert default_state(None, "s3://b/") == base / "home/thumbtrio" / xxh3_64_hexdigest(b"s3://b/")
    check_state(state, True)
    assert os.listdir(base) == ["photos"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exfat", "sshfs", "rclone"])
def test_a_state_on_fuse_moves_home(base, mount, monkeypatch, kind):
    monkeypatch.setenv("XDG_STATE_HOME", str(base / "home"))
    out = mount(kind, base / "disk").path / "thumbs"
    leave_a_killed_run(former := out / ".thumbtrio-state", base / "scratch")
    put(former / "lock", data=b"")
    state = default_state(out, OUT)
    assert state.parent == base / "home/thumbtrio"
    assert state != default_state(out.with_name("other"), OUT)
    with locked(state, former):
        assert rows(state) == [("kept",)]
    assert os.listdir(out) == []


def test_a_move_survives_a_kill_at_any_step(base, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(call, steps):
        def step(*arguments, **named):
            if next(steps) == 0:
                raise Killed
            return call(*arguments, **named)

        return step

    for last in itertools.count():
        former, state = base / f"former{last}", base / f"state{last}"
        leave_a_killed_run(former, base / "scratch")
        with monkeypatch.context() as patch:
            steps = itertools.count(-last)
            for name in "replace", "unlink", "fsync":
                patch.setattr(os, name, dying(getattr(os, name), steps))
            try:
                with locked(state, former):
                    break
            except Killed:
                pass
        with locked(state, former):
            assert rows(state) == [("kept",)]
        assert not former.exists()
    assert last > 8


def test_a_second_run_is_refused(state, base):
    put(state / "lock", data=b"kept")
    with locked(state), pytest.raises(UsageError, match="already running"), locked(state):
        pass
    with open(state / "lock") as earlier_release:
        fcntl.flock(earlier_release, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for refused in locked(state), locked(base / "new", former=state):
            with pytest.raises(UsageError, match="already running"), refused:
                pass
        assert earlier_release.read() == "kept"


@pytest.mark.parametrize("owned", [True, False])
@pytest.mark.parametrize(
    "name", ["lock", "records.db", "queue.db-wal", "events.db-shm", "queue.db.lock"]
)
def test_a_link_is_refused_by_name(state, base, name, owned):
    document = put(base / "document")
    state.mkdir(parents=True)
    (state / name).symlink_to(document)
    with pytest.raises(UsageError, match=f"{state / name} is a link"):
        check_state(state, owned)
    with pytest.raises(UsageError, match=f"{state / name} is a link"), locked(state, owned=owned):
        pass
    assert (document.read_bytes(), mode_of(document)) == (b"picture", 0o644)


def test_only_a_folder_that_the_user_chose_may_be_a_link(base, photos):
    (link := base / "link").symlink_to(photos)
    with pytest.raises(UsageError, match="is a link"):
        check_state(link, True)
    for refused in locked(link), locked(base / "new", former=link):
        with pytest.raises(UsageError, match=f"{link} is a link"), refused:
            pass
    assert os.listdir(photos) == []
    put(photos / "theirs.db")
    with locked(link, owned=False):
        modes = [mode_of(photos / name) for name in ("", "theirs.db", "records.db")]
    assert modes == [0o755, 0o644, 0o600]


@pytest.mark.parametrize("existed", [False, True])
def test_every_file_is_private(state, base, existed):
    if existed:
        leave_a_killed_run(state, base / "scratch")
        put(state / "lock")
    with locked(state), closing(sqlite3.connect(state / "events.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
        assert (state / "events.db-wal").exists()
        assert {mode_of(path) for path in state.iterdir()} == {0o600}
    assert mode_of(state) == 0o700


def test_a_hard_linked_copy_gets_files_of_its_own(state, base):
    leave_a_killed_run(state, base / "scratch")
    with locked(state):
        run("cp", "-al", state, base / "copy")
        with pytest.raises(UsageError, match="already running"), locked(state):
            pass
        with locked(base / "copy"):
            assert {path.stat().st_nlink for path in (base / "copy").iterdir()} == {1}
            assert rows(base / "copy") == rows(state) == [("kept",)]
