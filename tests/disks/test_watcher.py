"""The watcher reports every change that matters, and spends nothing on the rest."""

import os
import random
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
import trio

from tests.disks.folders import SOURCE, acting_as, nest, put
from tests.disks.mounts import require_root
from tests.support import PATIENCE
from thumbtrio.storage.folder import MARKER, fsevents, watcher
from thumbtrio.storage.folder.changes import FINISHED, WRITING, Change, Changes

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="about inotify")


def matters(address):
    return "/." not in address and "/raw/" not in address


@asynccontextmanager
async def watching(folder):
    """Gives a function that waits for some paths, and returns the report that had the last."""

    async def reported(*paths):
        awaited = set(paths)
        with trio.fail_after(PATIENCE):
            while awaited:
                report = {address.removeprefix(SOURCE) for address in await changes.receive()}
                assert all(matters(SOURCE + path) for path in report)
                awaited -= report
        return report

    async with watcher.watch_folder(folder, SOURCE, matters) as changes:
        yield reported


def watched_inodes():
    lines = []
    for descriptor in Path("/proc/self/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            lines += descriptor.read_text().splitlines()
    return {int(line.split()[2][4:], 16) for line in lines if line.startswith("inotify ")}


def folders_in(top):
    return sorted(folder for folder, _, _ in os.walk(top))


def inodes(*paths):
    return {path.stat().st_ino for path in paths}


@pytest.mark.parametrize("watch", [watcher.watch, fsevents.watch], ids=["native", "watchdog"])
async def test_files_and_folders_are_followed(photos, monkeypatch, watch):
    monkeypatch.setattr(watcher, "watch", watch)
    put(photos / "x/a")
    async with watching(photos) as reported:
        (photos / "x/a").rename(photos / "b")
        assert await reported("x/a") == {"x/a", "b"}
        (photos / "x").rename(photos / "y")
        assert await reported("x/") == {"x/", "y/"}
        put(photos / "y" / os.fsdecode(b"\xff"))
        await reported("y/%FF")
        for path in "b", "y/", "":
            (photos / path).chmod(0o700)
            assert await reported(path) == {path}
        (photos / "b").unlink()
        await reported("b")


@on_linux
async def test_no_watch_is_spent_on_what_does_not_matter(photos, base):
    for path in ".thumbs/v/a", "x/raw/deep/a", f"earlier/{MARKER}", "y/z/a", "leaving/d/a":
        put(photos / path)
    (photos / "link").symlink_to(base)
    async with watching(photos) as reported:
        kept = photos, photos / "x"
        others = [photos / path for path in ("y", "y/z", "leaving", "leaving/d")]
        assert watched_inodes() == inodes(*kept, *others)
        put(photos / "new/raw/deep/a")
        put(photos / ".later/deep/a")
        (photos / "y").rename(photos / ".y")
        (photos / "leaving").rename(base / "left")
        await reported("new/", "y/", "leaving/")
        assert watched_inodes() == inodes(*kept, photos / "new")
    assert watched_inodes() == set()


@on_linux
async def test_a_folder_is_watched_once_it_can_be_read(photos):
    require_root()
    put(photos / "x/y/a")
    os.chown(photos / "x", 61001, 61001)
    (photos / "x").chmod(0)
    with acting_as(61001):
        async with watching(photos) as reported:
            assert watched_inodes() == inodes(photos)
            (photos / "x").chmod(0o700)
            await reported("x/")
            assert watched_inodes() == inodes(photos, photos / "x", photos / "x/y")


@on_linux
@pytest.mark.slow
async def test_no_folder_slips_out_in_a_storm_of_moves(photos):
    chance = random.Random(1)
    async with watching(photos) as reported:
        for round_number in range(8):
            for _ in range(100):
                one, other = map(Path, chance.choices(folders_in(photos), k=2))
                new = other / chance.choice("abc")
                with suppress(OSError):
                    chance.choice([new.mkdir, new.rmdir, lambda: one.rename(new)])()  # noqa: B023
                if chance.random() < 0.2:
                    await trio.sleep(0.002)
            folders = [Path(folder) for folder in folders_in(photos)]
            put(photos / "done")
            await reported("done")
            assert watched_inodes() == inodes(*folders)
            files = [put(folder / f"file{round_number}") for folder in folders]
            await reported(*(str(file.relative_to(photos)) for file in files))
            for file in files:
                file.unlink()


@pytest.mark.slow
async def test_depth_costs_only_the_paths_that_are_too_long(photos, base):
    first = nest(photos, 1100)
    nest(photos, 30, "n" * 200)
    async with watching(photos) as reported:
        later = nest(photos, 1100, "e")
        await reported("e/")
        (photos / first).unlink()
        await reported(first)
        (photos / "d").rename(base / "gone")
        await reported("d/")
        put(photos / later)
        await reported(later)


@on_linux
@pytest.mark.slow
async def test_lost_events_are_reported_as_everything(photos):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    files = put(photos / ".a"), put(photos / ".b")
    async with watching(photos) as reported:
        for number in range(limit + 1):
            os.utime(files[number % 2])
        (photos / "missed").mkdir()
        await reported("")
        put(photos / "missed/a")
        await reported("missed/a")


@pytest.mark.slow
async def test_an_unmount_is_neither_blocked_nor_missed(photos, mount):
    disk = mount("tmpfs", photos / "card")
    async with watching(photos) as reported:
        disk.unmount()
        await reported("card/")
        put(photos / "card/a")
        await reported("card/a")


async def reports_of(events, seconds):
    """`events` are pairs of a time and a change. Returns pairs of a time and a set of paths."""
    changes, reports = Changes("", matters), []

    async def send():
        for time, change in sorted(events, key=lambda event: event[0]):
            await trio.sleep_until(time)
            changes.note([change])

    with trio.move_on_after(seconds):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            while True:
                paths = set(await changes.receive())
                reports.append((trio.current_time(), paths))
    return reports


@pytest.mark.parametrize(
    "change", [Change("hot", WRITING), Change("hot", FINISHED), Change("hot", FINISHED, "new")]
)
async def test_a_file_that_never_rests_comes_once_a_second(autojump_clock, change):
    events = [(step / 25, change) for step in range(500)]
    reports = await reports_of([*events, (10.5, Change("good", FINISHED))], 30)
    hot = [time for time, paths in reports if "hot" in paths]
    assert 19 <= len(hot) <= 24
    assert hot[-1] > events[-1][0]
    assert [time for time, paths in reports if "good" in paths] == [pytest.approx(10.52)]


async def test_a_later_write_does_not_part_the_halves_of_a_rename(autojump_clock):
    events = [Change("b", FINISHED, "a"), Change("c", FINISHED, "b"), Change("c", WRITING)]
    reports = await reports_of([(step / 200, change) for step, change in enumerate(events)], 5)
    assert [paths for _, paths in reports] == [{"a", "b", "c"}]


async def test_a_flood_becomes_one_scan(autojump_clock):
    changes = Changes(SOURCE, matters)
    changes.note(Change(str(number), FINISHED) for number in range(20_000))
    report = await changes.receive()
    assert SOURCE in report
    assert len(report) == 10_001
