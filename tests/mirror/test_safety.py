"""When something is wrong with a folder, nothing is deleted and the message says what."""

import shutil

import pytest


@pytest.fixture
def synced(library):
    library.use_outside_folder()
    library.add("a.jpg")
    library.add("private/b.jpg")
    library.sync()
    yield library
    assert library.thumbnails() == {"a.jpg", "private/b.jpg"}


def refusal(library, *flags, command="sync"):
    done = library.run(command, *flags)
    return done.returncode, done.stderr


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def test_a_missing_root(synced):
    shutil.rmtree(synced.source)
    assert refusal(synced) == (
        2,
        f"error: cannot read SOURCE {synced.source}: No such file or directory\n",
    )


@pytest.mark.slow
def test_an_unreadable_root(synced):
    synced.source.chmod(0)
    assert refusal(synced) == (2, f"error: cannot read SOURCE {synced.source}: Permission denied\n")


def test_a_root_that_is_suddenly_empty(synced):
    empty(synced.source)
    code, message = refusal(synced)
    assert (code, "--allow-empty" in message) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [0, 0o444])
def test_an_unreadable_subfolder(synced, mode):
    (synced.source / "private").chmod(mode)
    synced.spawns = True
    assert synced.sync() == {"unchanged": 1, "failed": 1}
    assert list(synced.failures.values()) == ["cannot be read: Permission denied"]


def test_an_out_that_belongs_to_another_source(synced):
    owner, synced.source = synced.source, synced.base / "others"
    synced.add("c.jpg")
    code, message = refusal(synced)
    assert (code, f"holds the thumbnails of {owner}" in message) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["records.db", "queue.db"])
def test_damaged_state_can_be_rebuilt(synced, name):
    state = synced.out / ".thumbtrio-state"
    (state / name).write_bytes(b"garbage" * 1000)
    code, message = refusal(synced)
    assert (code, f"{state / name} is damaged" in message) == (1, True)
    shutil.rmtree(state)
    assert synced.sync() == {"generated": 2}


def test_an_empty_root_is_believed_when_confirmed(library):
    library.use_outside_folder()
    assert library.sync() == {}
    library.add("a.jpg")
    library.sync()
    empty(library.source)
    assert library.sync("--allow-empty") == {"removed": 1}
    assert library.thumbnails() == set()


@pytest.mark.slow
def test_a_bare_mount_point_gets_no_marker(library):
    library.flags += ["--state", library.base / "state"]
    library.add("a.jpg")
    library.sync()
    empty(library.source)
    assert refusal(library)[0] == 1
    assert list(library.source.iterdir()) == []


@pytest.mark.parametrize("out", [".", ".."])
def test_out_may_not_hold_the_source(library, out):
    code, message = refusal(library, "--out", library.source / out)
    assert (code, "must not be SOURCE" in message) == (2, True)


def test_a_read_only_source_needs_out(library):
    library.add("a.jpg")
    library.source.chmod(0o555)
    code, message = refusal(library)
    assert (code, "read-only" in message, "--out" in message) == (2, True, True)
    library.use_outside_folder()
    assert library.sync() == {"generated": 1}


@pytest.mark.slow
def test_a_link_in_out_does_not_lead_writes_astray(library):
    library.add("a.jpg")
    (library.base / "elsewhere").mkdir()
    library.out.mkdir()
    (library.out / "256x256").symlink_to(library.base / "elsewhere")
    assert library.sync() == {"failed": 1}
    assert list((library.base / "elsewhere").iterdir()) == []


def test_status_before_any_run_creates_nothing(library):
    code, message = refusal(library, command="status")
    assert (code, "no thumbnails yet" in message) == (1, True)
    assert list(library.source.iterdir()) == []


def test_a_blank_source_is_not_the_current_folder(library, monkeypatch):
    monkeypatch.chdir(library.source)
    library.source = ""
    assert refusal(library) == (2, "error: SOURCE must not be blank\n")
