"""`thumbtrio.sync` and `thumbtrio.status`."""

import asyncio
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio
from PIL import Image

import thumbtrio
from tests.library.conftest import add_pictures
from tests.support import THUMBTRIO, eventually
from thumbtrio import Code, Format, ServiceError, UsageError


def test_the_counts_are_attributes_and_a_bad_source_is_among_them(photos):
    (photos / "bad.jpg").write_bytes(b"not a picture")
    (photos / "notes.txt").touch()
    first = thumbtrio.sync(photos)
    assert (first.generated, first.skipped, first.failed, first.finished) == (2, 1, 1, True)
    assert [failure.source for failure in first.failures] == [f"{photos}/bad.jpg"]

    (photos / "0.jpg").rename(photos / "moved.jpg")
    status = thumbtrio.status(str(photos))
    assert (status.current, status.pending, status.failed) == (1, 1, 1)
    assert thumbtrio.sync(photos, dry_run=True).thumbnails_removed == 2
    again = thumbtrio.sync(photos)
    assert (again.generated, again.reused, again.unchanged, again.removed) == (0, 1, 1, 1)


def test_keywords_take_python_values_and_are_remembered(photos, tmp_path):
    out = tmp_path / "out"
    thumbtrio.sync(
        photos,
        out=out,
        size=[30, (60, 20), "90x"],
        format=(Format.PNG, "jpeg"),
        mode=0o640,
        quality=None,
        max_decoded_pixels=50e6,
        render_timeout=30.5,
    )
    made = {path.relative_to(out).as_posix(): path for path in out.glob("*/0.jpg.*")}
    assert {name: Image.open(path).size for name, path in made.items()} == {
        f"{name}/0.jpg.{format}": size
        for name, size in {"30x30": (30, 20), "60x20": (30, 20), "90x": (90, 60)}.items()
        for format in ("png", "jpeg")
    }
    assert {path.stat().st_mode & 0o777 for path in made.values()} == {0o640}
    assert thumbtrio.status(photos, out=out).current == 2
    assert thumbtrio.status(photos, out=out, size=31).pending == 2


def test_an_empty_list_clears_the_remembered_globs_and_none_keeps_them(photos):
    assert thumbtrio.sync(photos, exclude="0.*").generated == 1
    assert thumbtrio.sync(photos, exclude=None).generated == 0
    assert thumbtrio.sync(photos, exclude=[]).generated == 1
    assert thumbtrio.sync(photos).unchanged == 2


def test_the_umask_is_never_set_since_other_threads_would_see_it(photos, monkeypatch):
    masks, umask = [], os.umask
    monkeypatch.setattr(os, "umask", lambda mask: masks.append(mask) or umask(mask))
    assert thumbtrio.sync(photos).generated == 2
    assert masks == []


def test_errors_are_raised_singly(photos, tmp_path):
    with pytest.raises(UsageError, match="absent"):
        thumbtrio.sync(tmp_path / "absent")
    with pytest.raises(ServiceError, match="no thumbnails yet") as raised:
        thumbtrio.status(photos)
    assert raised.value.code is Code.NOT_FOUND
    assert not (photos / ".thumbs").exists()


@pytest.mark.slow
def test_several_run_at_once_each_with_its_own_settings(tmp_path):
    def sync(count):
        folder = add_pictures(tmp_path / str(count), count)
        generated = thumbtrio.sync(folder, size=10 * count, jobs=1).generated
        return generated, len(list(folder.glob(f".thumbs/{count}0x{count}0/*")))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(sync, [1, 2, 3, 4])) == [(1, 1), (2, 2), (3, 3), (4, 4)]


@pytest.mark.parametrize(
    ("run", "in_thread"),
    [(lambda main: asyncio.run(main()), asyncio.to_thread), (trio.run, trio.to_thread.run_sync)],
    ids=["asyncio", "trio"],
)
def test_they_work_in_a_loops_worker_thread_and_in_its_own(photos, run, in_thread):
    async def main():
        return (await in_thread(thumbtrio.sync, photos)).generated, thumbtrio.status(photos).current

    assert run(main) == (2, 2)


@pytest.mark.slow
def test_shutdown_ends_a_sync_early_with_true_counts(tmp_path):
    folder, shutdown = add_pictures(tmp_path, 1000), threading.Event()
    with ThreadPoolExecutor() as threads:
        future = threads.submit(thumbtrio.sync, folder, shutdown=shutdown, size=16, jobs=1)
        eventually(lambda: any(folder.glob(".thumbs/16x16/*")))
        shutdown.set()
    assert not future.result().finished
    assert 0 < future.result().generated == thumbtrio.status(folder).current < 1000


@pytest.mark.slow
def test_the_attributes_are_the_keys_of_the_commands_json(photos):
    thumbtrio.sync(photos)
    for name in "sync", "status":
        printed = json.loads(subprocess.check_output([*THUMBTRIO, name, photos, "--json"]))
        result = getattr(thumbtrio, name)(photos)
        assert {key: getattr(result, key) for key in printed} == printed
