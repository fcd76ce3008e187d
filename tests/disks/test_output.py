"""--out: we change only what we made, and only while it is the folder that we claimed."""

import os
import shutil
import subprocess
import time

import pytest

from tests.disks.folders import OUT, SOURCE, WEBP, copy, listed, nest, put, refused
from tests.disks.mounts import KINDS
from thumbtrio.core.errors import Code
from thumbtrio.storage import PLAIN, Presence
from thumbtrio.storage.folder import MARKER, open_output_folder
from thumbtrio.testing import StorageConformance

SCRATCH = ".thumbtrio-tmp"


class TestConformance(StorageConformance):
    @pytest.fixture
    def root(self):
        return OUT

    @pytest.fixture(params=[None, *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS)])
    def folder(self, request, out):
        return request.getfixturevalue("mount")(request.param, out).path if request.param else out

    @pytest.fixture
    async def storage(self, folder):
        async with open_output_folder(folder, OUT) as storage:
            await storage.prepare()
            yield storage

    async def test_absent_objects_and_folders_are_none(self, storage, root):
        """Here a folder is found, since it takes a thumbnail's place."""
        await storage.write(root + "folder/a.png", b"a", "image/png")
        assert await storage.stat(root + "folder/b.png") is None
        assert (await storage.stat(root + "folder")).identity == ""

    async def test_a_range_is_of_one_version(self, storage, root, request):
        if request.node.callspec.params["folder"] == "rclone-cached":
            pytest.skip("until it is uploaded, each read gives a file there another version")
        await super().test_a_range_is_of_one_version(storage, root)

    async def test_awkward_names_stay_apart(self, storage, root, request):
        if request.node.callspec.params["folder"] == "exfat":
            pytest.skip("exFAT forbids ? and | in a name")
        await super().test_awkward_names_stay_apart(storage, root)


async def test_a_missing_folder_is_empty_until_it_is_prepared(out):
    async with open_output_folder(out / "deeper", OUT) as outputs:
        assert await outputs.stat(OUT + MARKER) is None
        assert await listed(outputs, OUT) == {}
        assert not await outputs.ignores_case()
        assert not out.exists()
        await outputs.prepare()
        assert (out / "deeper").is_dir()


async def test_stat_says_when_a_file_was_written(outputs, out):
    os.utime(put(out / "a"), (1, 1234.5))
    assert (await outputs.stat(OUT + "a")).modified == 1234.5


@pytest.mark.parametrize("name", ["a.webp", MARKER])
@pytest.mark.parametrize("kind", ["link", "dangling link", "pipe", "folder"])
async def test_what_is_no_file_is_seen_and_left_alone(outputs, out, base, name, kind):
    document = put(base / "document", 0o600)
    {
        "link": lambda path: path.symlink_to(document),
        "dangling link": lambda path: path.symlink_to(base / "new"),
        "pipe": os.mkfifo,
        "folder": os.mkdir,
    }[kind](out / name)
    before = os.lstat(out / name), document.stat()
    found = await outputs.stat(OUT + name)
    with refused(Code.NOT_FOUND):
        await outputs.read(found, 1)
    with refused(Code.NOT_FOUND):
        await outputs.amend(found, WEBP, PLAIN)
    with refused(Code.FAILED_PRECONDITION, name):
        await outputs.write(OUT + name, b"x", WEBP)
    await outputs.delete(OUT + name)
    assert await listed(outputs, OUT) == {}
    assert (os.lstat(out / name), document.stat()) == before
    assert not (base / "new").exists()
    assert os.listdir(out / SCRATCH) == []


async def test_a_link_to_a_folder_is_never_entered(outputs, out, base):
    written = await outputs.write(OUT + "v/trips/a", b"ours", WEBP)
    (out / "v").rename(base / "documents")
    (out / "v").symlink_to(base / "documents")
    assert await outputs.stat(written.address) is None
    assert await listed(outputs, OUT) == await listed(outputs, OUT + "v/trips/") == {}
    with refused(Code.NOT_FOUND):
        await outputs.read(written, 100)
    with refused(Code.ABORTED, "out/v is in the way"):
        await outputs.write(written.address, b"new", WEBP)
    await outputs.delete(written.address)
    assert (base / "documents/trips/a").read_bytes() == b"ours"


async def test_scratch_that_is_a_link_is_never_entered(outputs, out, base):
    put(base / "documents/0123456789abcdef")
    (out / SCRATCH).rmdir()
    (out / SCRATCH).symlink_to(base / "documents")
    with refused(Code.FAILED_PRECONDITION, SCRATCH):
        await outputs.prepare()
    with refused(Code.FAILED_PRECONDITION, SCRATCH):
        await outputs.write(OUT + "a", b"x", WEBP)
    assert os.listdir(base / "documents") == ["0123456789abcdef"]


async def test_only_our_own_files_are_cleared_from_scratch(outputs, out):
    for name in ("0123456789abcdef", "123456789abcdef", "2024", "notes.txt"):
        put(out / SCRATCH / name)
    (out / SCRATCH / "aaaaaaaaaaaaaaaa").symlink_to("notes.txt")
    await outputs.prepare()
    assert sorted(os.listdir(out / SCRATCH)) == ["2024", "aaaaaaaaaaaaaaaa", "notes.txt"]


async def test_another_runs_output_is_not_listed(outputs, out):
    put(out / "other" / MARKER)
    put(out / "other/v/a")
    assert await listed(outputs, OUT) == {}


@pytest.mark.slow
async def test_empty_folders_may_be_removed_at_any_moment(outputs, out, base):
    script = 'while :; do find "$0" -mindepth 1 -type d -empty -delete; done'
    with subprocess.Popen(["sh", "-c", script, base], stderr=subprocess.DEVNULL) as cleaner:
        try:
            while out.exists():
                time.sleep(0.01)
            await outputs.write(OUT + MARKER, b"{}", WEBP)
            for number in range(1000):
                written = await outputs.write(f"{OUT}v/{number}/a/b/c", b"x", WEBP)
                assert await outputs.read(written, 1) == b"x"
                await outputs.delete(written.address)
        finally:
            cleaner.kill()


@pytest.mark.slow
async def test_any_depth_is_served(sources, outputs, photos, out):
    path = nest(photos, 1100)
    assert list(await listed(sources, SOURCE)) == [SOURCE + path]
    written = await copy(sources, outputs, path)
    assert list((await listed(outputs, OUT)).values()) == [written]
    await outputs.delete(written.address)
    assert os.listdir(out) == [SCRATCH]
    async with open_output_folder(out / path, OUT) as deep:
        await deep.prepare()
    assert os.listdir(out / path) == [SCRATCH]


async def assert_unavailable(outputs, written):
    for call in (
        lambda: outputs.stat(OUT + "absent"),
        lambda: outputs.read(written, 100),
        lambda: outputs.write(OUT + "b", b"x", WEBP),
        lambda: outputs.amend(written, WEBP, PLAIN),
        lambda: outputs.delete(written.address),
        lambda: listed(outputs, OUT),
        lambda: listed(outputs, OUT + "v/"),
    ):
        with refused(Code.UNAVAILABLE):
            await call()


async def claim(outputs):
    await outputs.prepare()
    await outputs.write(OUT + MARKER, b"{}", WEBP)
    return await outputs.write(OUT + "v/a", b"x", WEBP)


@pytest.mark.parametrize(
    "remove",
    [shutil.rmtree, lambda out: out.rename(f"{out}.old"), lambda out: (out / MARKER).unlink()],
)
async def test_a_deleted_folder_can_be_started_afresh(outputs, out, remove):
    written = await claim(outputs)
    remove(out)
    await assert_unavailable(outputs, written)
    assert await outputs.presence() is Presence.DELETED
    await claim(outputs)
    assert await outputs.presence() is Presence.PRESENT


async def test_another_directory_in_its_place_is_waited_out(outputs, out, base):
    written = await claim(outputs)
    out.rename(base / "away")
    out.mkdir()
    await assert_unavailable(outputs, written)
    assert await outputs.presence() is Presence.UNMOUNTED
    out.rmdir()
    (base / "away").rename(out)
    assert await outputs.presence() is Presence.PRESENT


@pytest.mark.slow
@pytest.mark.parametrize("below", ["", "thumbs", "photos/.thumbs"])
@pytest.mark.parametrize("kind", ["bind", "exfat", "sshfs", "rclone"])
async def test_an_unmounted_disk_is_waited_for(base, mount, kind, below):
    disk = mount(kind, base / "disk")
    async with open_output_folder(disk.path / below, OUT) as outputs:
        written = await claim(outputs)
        unfinished = outputs.list(OUT)
        await anext(unfinished)
        disk.unmount()
        await unfinished.aclose()
        assert await outputs.presence() is Presence.UNMOUNTED
        await assert_unavailable(outputs, written)
        with refused(Code.UNAVAILABLE):
            await outputs.prepare()
        assert os.listdir(disk.path) == []
        disk.mount()
        assert await outputs.presence() is Presence.PRESENT
        assert await outputs.read(written, 1) == b"x"
        (disk.path / below / MARKER).unlink()
        assert await outputs.presence() is Presence.DELETED
