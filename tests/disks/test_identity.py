"""A file's identity changes with the file, and with nothing else."""

import os

import pytest
import trio

from tests.disks.folders import OUT, SOURCE, WEBP, listed, put
from tests.disks.mounts import FUSE
from thumbtrio.storage.folder import open_folder, open_output_folder


async def test_recorded_identities_stay_valid(sources, photos):
    now = put(photos / "a").stat()
    identity = f"{now.st_size}-{now.st_mtime_ns}-{now.st_ctime_ns}-{now.st_ino}"
    assert (await sources.stat(SOURCE + "a")).identity == identity


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bind", *FUSE])
async def test_a_remount_changes_nothing(sources, photos, mount, kind):
    disk = mount(kind, photos / "disk")
    for path in "x/a", "x/b", "y/c":
        put(disk.path / path)
    async with open_output_folder(disk.path / ".thumbs", OUT) as outputs:
        written = {await outputs.write(f"{OUT}v/{n}", b"x" * n, WEBP) for n in (1, 2, 3, 3)}
        written = set((await listed(outputs, OUT)).values()) & written
        if kind == "rclone-cached":
            await trio.sleep(1.5)  # Until it has uploaded the sources, and their times are final.
        before = [await sources.stat(f"{SOURCE}disk/{path}") for path in ("x/a", "x/b", "y/c")]
        disk.unmount()
        disk.mount()
        for version in reversed(before):
            found = await sources.stat(version.address)
            assert (found, found.origin) == (version, version.origin)
            assert (await listed(sources, SOURCE))[version.address] == version
        assert len(written) == 3
        assert {await outputs.stat(version.address) for version in written} == written


async def test_two_spellings_are_two_files_where_case_matters(sources, outputs, photos, out):
    for storage, root, folder in (sources, SOURCE, photos), (outputs, OUT, out):
        put(folder / "a", data=b"1")
        put(folder / "A", data=b"22")
        assert [(await storage.stat(root + name)).size for name in "aA"] == [1, 2]
    assert not await outputs.ignores_case()


@pytest.mark.slow
@pytest.mark.parametrize("neighbours", [0, 200])
async def test_a_source_has_one_spelling_where_case_is_ignored(photos, mount, neighbours):
    mount("exfat", photos)
    for name in ["Img.jpg", "\u00c9", *range(neighbours)]:
        put(photos / f"Trips/{name}")
    async with open_folder(photos, SOURCE) as sources:

        async def found(*paths):
            return [path for path in paths if await sources.stat(SOURCE + path)]

        spellings = "Trips/img.jpg", "Trips/Img.jpg", "trips/Img.jpg", "trips/img.jpg"
        assert await found(*spellings) == ["Trips/Img.jpg"]
        assert await found("Trips/%C3%89", "Trips/%C3%A9") == ["Trips/%C3%89"]
        assert await listed(sources, SOURCE + "trips/") == {}
        (photos / "Trips/Img.jpg").rename(photos / "Trips/img.jpg")
        assert await found(*spellings) == ["Trips/img.jpg"]
        (photos / "Trips").rename(photos / "trips")
        assert await found(*spellings) == ["trips/img.jpg"]


@pytest.mark.slow
@pytest.mark.parametrize("neighbours", [0, 200])
async def test_a_thumbnail_is_found_under_its_real_spelling(out, mount, neighbours):
    mount("exfat", out)
    async with open_output_folder(out, OUT) as outputs:
        await outputs.prepare()
        assert await outputs.ignores_case()
        for number in range(neighbours):
            await outputs.stat((await outputs.write(f"{OUT}v/Trips/n{number}", b"", WEBP)).address)
        for name in "Img", "iMG":
            written = await outputs.write(f"{OUT}v/Trips/{name}", b"x", WEBP)
            assert await outputs.stat(OUT + "v/trips/img") == written
            await outputs.delete(written.address)


@pytest.mark.slow
async def test_a_large_folder_is_not_listed_for_each_file(photos, mount, monkeypatch):
    mount("exfat", photos)
    names = [put(photos / f"a{number}").name for number in range(1000)]
    listings, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listings.append(folder) or listdir(folder))
    async with open_folder(photos, SOURCE) as sources:
        assert all([await sources.stat(SOURCE + name) for name in names])
    assert 0 < len(listings) < 100
