"""SOURCE: what counts as a file, and when its absence is believed."""

import os
import shutil

import pytest

from tests.disks.folders import SOURCE, acting_as, listed, nest, put, refused
from tests.disks.mounts import KINDS, require_root
from thumbtrio.core.errors import Code
from thumbtrio.storage import Unmounted
from thumbtrio.storage.folder import MARKER, open_folder


async def folders_of(sources, path):
    return (await sources.stat(SOURCE + path)).origin.folders


async def doubted(photos, path, folders, **options):
    """The folder that a new run takes for unmounted, or None."""
    async with open_folder(photos, SOURCE, **options) as sources:
        try:
            await sources.confirm_absent(SOURCE + path, folders)
        except Unmounted as error:
            doubt = error
        else:
            return None
    folder = doubt.address.removeprefix(SOURCE)
    for words in f"{photos / folder} ", "is it mounted?", "--allow-empty":
        assert words in doubt.message
    return folder


async def test_only_files_and_links_to_files_inside_count(sources, photos, base):
    put(photos / "d/a")
    put(photos / "thumbs" / MARKER)
    put(photos / "thumbs/v/a")
    os.mkfifo(photos / "pipe")
    links = {"in": "d/a", "out": put(base / "a"), "folder": "d", "loop": "loop", "nowhere": "x"}
    for name, target in links.items():
        (photos / name).symlink_to(target)
    found = await listed(sources, SOURCE)
    assert found.keys() == {SOURCE + "d/a", SOURCE + "in"}
    for address, version in found.items():
        assert await sources.stat(address) == version
        assert await sources.read(version, 7) == b"picture"
    for path in "d", "pipe", "out", "folder/a", "loop", "nowhere", "thumbs/v/a", "d/a/b":
        assert await sources.stat(SOURCE + path) is None
    for prefix in "folder/", "thumbs/v/", "nothing/":
        assert await listed(sources, SOURCE + prefix) == {}


async def test_only_the_version_asked_for_is_read(sources, photos):
    before = put(photos / "a").stat()
    version = await sources.stat(SOURCE + "a")
    with refused(Code.OUT_OF_RANGE):
        await sources.read(version, 6)
    assert await sources.read(version, 7) == b"picture"
    os.utime(put(photos / "a", data=b"PICTURE"), ns=(before.st_atime_ns, before.st_mtime_ns))
    with refused(Code.NOT_FOUND):
        await sources.read(version, 7)


async def test_a_large_folder_is_listed_whole(sources, photos):
    for number in range(2500):
        (photos / str(number)).touch()
    assert len(await listed(sources, SOURCE)) == 2500


async def test_a_long_chain_of_links_is_absent(sources, photos):
    put(photos / "0")
    for number in range(1100):
        (photos / str(number + 1)).symlink_to(str(number))
    assert await sources.stat(SOURCE + "1100") is None


async def test_a_path_that_is_too_long_costs_only_itself(sources, photos):
    too_long = nest(photos, 30, "n" * 200)
    put(photos / ("n" * 200) / "good")
    pages = [page async for page in sources.list(SOURCE)]
    assert [file.address[-4:] for page in pages for file in page.objects] == ["good"]
    (unreadable,) = [address for page in pages for address in page.unreadable]
    assert (SOURCE + too_long).startswith(unreadable)
    with refused(Code.INVALID_ARGUMENT):
        await sources.stat(SOURCE + too_long)


async def test_an_unreadable_folder_is_not_empty(sources, photos):
    require_root()
    put(photos / "closed/inner/a").parent.parent.chmod(0o700)
    with acting_as(61001):
        for top, unreadable in ("", "closed/"), ("closed/inner/", "closed/inner/"):
            pages = [page async for page in sources.list(SOURCE + top)]
            assert [list(page.unreadable) for page in pages] == [[SOURCE + unreadable]]
        with refused(Code.PERMISSION_DENIED):
            await sources.stat(SOURCE + "closed/inner/a")


async def test_a_missing_source_is_not_empty(sources, photos):
    photos.rmdir()
    with refused(Code.UNAVAILABLE):
        await sources.stat(SOURCE + "a")
    with refused(Code.UNAVAILABLE):
        await listed(sources, SOURCE)
    assert await doubted(photos, "a", "") == ""


@pytest.mark.parametrize(
    "remove",
    [
        lambda photos: (photos / "x/y/a").unlink(),
        lambda photos: shutil.rmtree(photos / "x"),
        lambda photos: (photos / "x").rename(photos / "z"),
        lambda photos: ((photos / "x").rename(photos / "z"), put(photos / "x/new/b")),
    ],
)
async def test_real_deletions_are_believed(sources, photos, remove):
    put(photos / "other")
    put(photos / "x/y/a")
    folders = await folders_of(sources, "x/y/a")
    remove(photos)
    assert await doubted(photos, "x/y/a", folders) is None


@pytest.mark.parametrize("clutter", [".DS_Store", "Thumbs.db", ".Trash/a", f"thumbs/{MARKER}"])
@pytest.mark.parametrize("folder", ["", "x/", "x/y/"])
async def test_another_directory_with_no_visible_file_is_not(
    sources, photos, base, folder, clutter
):
    put(photos / "other")
    put(photos / "x/y/a")
    folders = await folders_of(sources, "x/y/a")
    (photos / folder).rename(base / "away")
    put(photos / folder / clutter)
    assert await sources.stat(SOURCE + "x/y/a") is None
    assert await doubted(photos, "x/y/a", folders) == folder
    assert await doubted(photos, "x/y/a", folders, allow_empty=True) is None


@pytest.mark.parametrize(
    ("left", "if_recorded", "if_unknown"),
    [
        (None, "", ""),
        (".DS_Store", None, ""),
        (f".thumbs/{MARKER}", None, None),
        ("d/b", None, None),
    ],
)
async def test_source_itself_needs_a_file_or_a_marker(
    sources, photos, left, if_recorded, if_unknown
):
    put(photos / "a")
    folders = await folders_of(sources, "a")
    (photos / "a").unlink()
    if left:
        put(photos / left)
    assert await doubted(photos, "a", folders) == if_recorded
    assert await doubted(photos, "a", "") == if_unknown


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
async def test_files_that_went_with_their_disk_are_not_deleted(sources, photos, mount, kind):
    if kind != "exfat":  # Its program mounts only on an empty folder.
        put(photos / "usb/card/hidden by the mount")
    disk = mount(kind, photos / "usb/card")
    put(disk.path / "x/a")
    (photos / "link").symlink_to("usb/card/x/a")
    recorded = {path: await folders_of(sources, path) for path in ("usb/card/x/a", "link")}
    (disk.path / "x/a").unlink()

    async def doubts():
        return {await doubted(photos, path, folders) for path, folders in recorded.items()}

    assert await doubts() == {None}
    disk.unmount()
    assert await doubts() == {"usb/card/"}
    disk.mount()
    assert await doubts() == {"usb/card/" if kind == "tmpfs" else None}  # That is a new disk.
    disk.unmount()
    shutil.rmtree(photos / "usb")
    assert await doubts() == {"usb/card/"}


@pytest.mark.slow
async def test_a_bind_mount_of_source_is_the_same_source(base, mount):
    disk = mount("bind", base / "in a container")
    put(disk.path / "a")
    put(disk.path / "b")
    async with open_folder(disk.path, SOURCE) as inside, open_folder(disk.files, SOURCE) as outside:
        origin = (await inside.stat(SOURCE + "a")).origin
        assert (await outside.stat(SOURCE + "a")).origin.key == origin.key
    (disk.path / "a").unlink()
    assert await doubted(disk.files, "a", origin.folders) is None
