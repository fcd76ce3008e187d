"""`ls`, and the flags that choose what is done and said."""

import base64
import os
import subprocess

import pytest

from tests.mirror.library import photo
from tests.support import BLUE

pytestmark = pytest.mark.slow


@pytest.fixture
def mixed(library):
    for name in "trips/a.jpg", "uploads/7f3a", "raw/b.jpg":
        library.add(name)
    for name in "bad.jpg", "a.txt", "b.txt", "uploads/9c1d":
        library.add(name, b"words")
    assert library.sync("--size", "400x", "--exclude", "raw/") == {
        "generated": 2,
        "skipped": 3,
        "failed": 1,
    }
    library.add("new.jpg")
    return library


def test_every_file_has_a_state_and_a_reason(mixed):
    listed = mixed.ls()
    assert {name: line["state"] for name, line in listed.items()} == {
        **dict.fromkeys(["trips/a.jpg", "uploads/7f3a"], "current"),
        **dict.fromkeys(["a.txt", "b.txt", "uploads/9c1d", "raw/b.jpg"], "skipped"),
        "bad.jpg": "failed",
        "new.jpg": "pending",
    }
    for line in listed.values():
        assert bool(line["reason"]) == (line["state"] in ("failed", "skipped"))
    assert mixed.ls(*listed) == listed
    assert (
        mixed.run("ls", "a.txt").stdout == "skipped a.txt: its extension, .txt, is not supported\n"
    )
    assert mixed.ls("--only", "failed", "--only", "pending").keys() == {"bad.jpg", "new.jpg"}
    assert mixed.ls("--size", "64", "trips")["trips/a.jpg"]["state"] == "pending"


def test_the_description_is_true_and_its_version_follows_the_bytes(mixed):
    line, path = mixed.ls("trips/a.jpg")["trips/a.jpg"], "400x/trips/a.jpg.webp"
    version, thumbhash = line["thumbnails"][0].pop("version"), line.pop("thumbhash")
    thumbnail = {"variant": "400x", "format": "webp", "path": path, "width": 400, "height": 267}
    assert line == {
        "source": "trips/a.jpg",
        "state": "current",
        "reason": None,
        "kind": "image",
        "width": 600,
        "height": 400,
        "thumbnails": [thumbnail | {"bytes": (mixed.out / path).stat().st_size}],
    }
    assert 5 < len(base64.b64decode(thumbhash, validate=True)) < 40
    for data, is_same in (photo(), True), (photo(BLUE), False):
        mixed.add("trips/a.jpg", data)
        mixed.sync()
        [thumbnail] = mixed.ls("trips")["trips/a.jpg"]["thumbnails"]
        assert (thumbnail["version"] == version) == is_same


def test_a_path_is_taken_from_source_or_as_the_shell_gives_it(mixed, monkeypatch):
    monkeypatch.chdir(mixed.base)
    paths = "./trips/", "photos/bad.jpg", mixed.source / "a.txt"
    assert mixed.ls(*paths).keys() == {"trips/a.jpg", "bad.jpg", "a.txt"}
    assert mixed.ls(".") == mixed.ls()
    done = mixed.run("ls", "absent.jpg", "new.jpg")
    assert (done.returncode, done.stdout, "absent.jpg" in done.stderr) == (
        1,
        "pending new.jpg\n",
        True,
    )
    assert mixed.run("ls", "..").returncode == 2


def test_ls_before_any_run_creates_nothing_and_prints_any_name(library):
    library.add(name := os.fsdecode(b"\xff\x1b\n.jpg"))
    assert library.ls()[name]["state"] == "pending"
    done = library.run("ls")
    assert done.stdout.removesuffix("\n").isprintable()
    assert "no thumbnails yet" in done.stderr
    assert not library.out.exists()


def test_ls_ends_quietly_when_its_reader_does(library):
    for number in range(1000):
        library.add(f"{number}.txt", b"")
    library.sync()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(library.command("ls", "--json"), **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_file_with_no_extension_is_read_once(mixed):
    assert "skipped most: 2 .txt, 1 with no extension" in mixed.run("sync").stdout
    assert "9c1d" not in mixed.run("sync", "--verbose").stderr
    mixed.add("uploads/9c1d")
    assert mixed.sync()["generated"] == 1


def test_force_renders_again_and_is_not_remembered(mixed):
    written = mixed.written()
    assert mixed.sync("--force") == {"generated": 3, "skipped": 3, "failed": 1}
    assert not written.items() & mixed.written().items()
    assert mixed.sync() == {"unchanged": 3, "skipped": 3, "failed": 1}


def test_quiet_prints_only_what_is_new(mixed):
    mixed.add("worse.jpg", b"")
    printed = mixed.run("sync", "--quiet").stdout
    assert ("worse.jpg" in printed, "bad.jpg" in printed) == (True, False)
    again = mixed.run("sync", "--quiet")
    assert (again.returncode, again.stdout, again.stderr) == (1, "", "")


@pytest.mark.parametrize(
    ("command", "flag"), [("status", "--force"), ("ls", "--prune"), ("ls", "--webhook=http://a")]
)
def test_a_flag_that_a_command_would_ignore_is_named(library, command, flag):
    done = library.run(command, flag)
    assert f"warning: {flag.partition('=')[0]} has no effect on `{command}`" in done.stderr
