"""What every Storage adapter promises."""

import random
from contextlib import aclosing
from functools import partial

import pytest

from thumbtrio.core.addresses import Resource, escape_path
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.storage import Storage

_NAMES = ["a b+c.jpg", "100%.png", "a%20b.jpg", "q?.jpg", "#1.jpg", "\u00e9.jpg", "[x]^|@.jpg"]


@pytest.mark.trio
class StorageConformance:
    """Supply two fixtures: `storage`, and `root`, the address of an empty folder, ending in `/`."""

    async def test_what_was_written_can_be_read(self, storage: Storage, root: str) -> None:
        for data in (b"", b"picture", bytes(range(256)) * 12_000):
            written = await storage.write(root + "deep/down/a.png", data, "image/png")
            found = await storage.stat(root + "deep/down/a.png")
            assert found == written == Resource(root + "deep/down/a.png", written.identity)
            assert found.size == len(data)
            assert await storage.read(found, max(1, len(data))) == data

    async def test_absent_objects_and_folders_are_none(self, storage: Storage, root: str) -> None:
        await storage.write(root + "folder/a.png", b"a", "image/png")
        assert await storage.stat(root + "folder/b.png") is None
        assert await storage.stat(root + "folder") is None

    async def test_an_overwrite_is_another_version(self, storage: Storage, root: str) -> None:
        old = await storage.write(root + "a.png", b"old", "image/png")
        new = await storage.write(root + "a.png", b"new", "image/png")
        assert new.identity != old.identity
        with pytest.raises(ServiceError) as refusal:
            await storage.read(old, 100)
        assert refusal.value.code is Code.NOT_FOUND

    async def test_a_long_object_is_refused(self, storage: Storage, root: str) -> None:
        written = await storage.write(root + "a.png", b"12345", "image/png")
        with pytest.raises(ServiceError) as refusal:
            await storage.read(written, 4)
        assert refusal.value.code is Code.OUT_OF_RANGE

    async def test_a_range_is_of_one_version(self, storage: Storage, root: str) -> None:
        data = random.Random(0).randbytes(300_000)
        old = await storage.write(root + "a.mp4", data, "video/mp4")
        if not await _gives_ranges(storage, old):
            pytest.skip("ranges are optional: sources are then read whole")
        for start, length in (0, 1), (65_536, 131_072), (299_999, 1), (0, 300_000):
            assert await storage.read_range(old, start, length) == data[start : start + length]
        for change in (
            partial(storage.write, old.address, data[::-1], "video/mp4"),
            partial(storage.delete, old.address),
        ):
            await change()
            with pytest.raises(ServiceError) as refusal:
                await storage.read_range(old, 10, 10)
            assert refusal.value.code is Code.NOT_FOUND

    async def test_deleting_twice_is_fine(self, storage: Storage, root: str) -> None:
        kept = await storage.write(root + "d/kept.png", b"kept", "image/png")
        await storage.write(root + "d/a.png", b"a", "image/png")
        await storage.delete(root + "d/a.png")
        await storage.delete(root + "d/a.png")
        assert await _listed(storage, root) == {kept}

    async def test_a_listing_has_all_below_the_prefix(self, storage: Storage, root: str) -> None:
        inside = {await storage.write(root + name, b"x", "image/png") for name in ("d/a", "d/e/b")}
        await storage.write(root + "d2/c", b"x", "image/png")
        assert await _listed(storage, root + "d/") == inside
        assert await _listed(storage, root + "nothing/") == set()

    async def test_awkward_names_stay_apart(self, storage: Storage, root: str) -> None:
        written = {
            await storage.write(root + escape_path(name), name.encode(), "image/png"): name
            for name in [*_NAMES, "a b.jpg"]
        }
        assert await _listed(storage, root) == written.keys()
        for version, name in written.items():
            assert await storage.read(version, 100) == name.encode()


async def _gives_ranges(storage: Storage, version: Resource) -> bool:
    if not hasattr(storage, "read_range"):
        return False
    try:
        await storage.read_range(version, 0, 1)
    except ServiceError as error:
        if error.code is Code.UNIMPLEMENTED:
            return False
        raise
    return True


async def _listed(storage: Storage, prefix: str) -> set[Resource]:
    async with aclosing(storage.list(prefix)) as pages:
        return {version async for page in pages for version in page.objects}
