"""A thumbnail is readable by no one who cannot read its source."""

import os
import stat

import pytest

from tests.disks.mounts import require_root
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _usual_umask():
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def modes(library, *names):
    return [stat.S_IMODE(library.thumbnail(name).stat().st_mode) for name in names]


@pytest.mark.parametrize("spawns", [False, True], ids=["as we are", "unprivileged"])
def test_permissions_carry_over_and_follow_a_chmod(library, spawns):
    names, library.spawns = ("public.jpg", "secret.jpg", "diary/a.jpg"), spawns
    public, secret, entry = map(library.add, names)
    secret.chmod(0o600)
    entry.parent.chmod(0o700)
    assert library.sync() == {"generated": 3}
    assert modes(library, *names) == [0o644, 0o600, 0o600]
    state = library.out / ".thumbtrio-state"
    assert {path.stat().st_mode & 0o077 for path in (state, *state.iterdir())} == {0}

    written = library.written()
    public.chmod(0o640)
    secret.chmod(0o644)
    entry.parent.chmod(0o755)
    assert library.sync() == {"unchanged": 3}
    assert modes(library, *names) == [0o640, 0o644, 0o644]
    assert library.sync("--mode", "604") == library.sync() == {"unchanged": 3}
    assert modes(library, *names) == [0o604] * 3
    assert library.written() == written


def test_a_group_carries_over(library):
    require_root()
    path = library.add("family.jpg")
    path.chmod(0o640)
    for group in 4321, 1234:
        os.chown(path, -1, group)
        library.sync()
        assert library.thumbnail("family.jpg").stat().st_gid == group
        assert modes(library, "family.jpg") == [0o640]


def test_watch_follows_a_chmod_at_once(library):
    names = "a.jpg", "diary/deep/b.jpg", "locked/c.jpg"
    first, *_ = map(library.add, names)
    library.sync()
    library.watch("--json")
    first.chmod(0o600)
    (library.source / "diary").chmod(0o700)
    (library.source / "locked").chmod(0)
    eventually(lambda: modes(library, *names) == [0o600] * 3)
    for folder in "diary", "locked":
        (library.source / folder).chmod(0o755)
    eventually(lambda: modes(library, *names) == [0o600, 0o644, 0o644])
    library.source.chmod(0o700)
    eventually(lambda: modes(library, *names) == [0o600] * 3)
    assert library.events() == []


def test_a_delete_that_is_refused_stays_reported_until_it_works(library):
    library.spawns = True
    library.add("kept.jpg")
    gone = library.add("trips/a.jpg")
    library.sync()
    gone.unlink()
    folder = library.thumbnail("trips/a.jpg").parent
    folder.chmod(0o555)
    assert library.sync() == {"unchanged": 1, "failed": 1}
    assert "could not be removed" in library.failures["trips/a.jpg"]
    status = library.run("status")
    assert (status.returncode, "Permission denied" in status.stdout) == (1, True)
    assert library.ls("--only", "failed").keys() == {"trips/a.jpg"}
    folder.chmod(0o755)
    assert library.sync() == {"unchanged": 1, "removed": 1}
    assert library.thumbnails() == {"kept.jpg"}


def test_another_users_state_is_named(library):
    library.add("a.jpg")
    library.sync()
    (library.out / ".thumbtrio-state").chmod(0)
    for command in "sync", "status", "ls":
        done = library.run(command)
        assert (done.returncode, "The state is private" in done.stderr) == (2, True)
