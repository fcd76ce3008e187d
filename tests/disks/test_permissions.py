"""A thumbnail is readable by no one who cannot read its source. The kernel is the judge."""

import os
import random

import pytest

from tests.disks.folders import (
    OUT,
    SOURCE,
    WEBP,
    acting_as,
    copy,
    listed,
    mode_of,
    options_for,
    put,
    refused,
)
from tests.disks.mounts import require_programs, require_root, run
from thumbtrio.core.errors import Code
from thumbtrio.storage import PLAIN, WriteOptions
from thumbtrio.storage.folder import open_folder, open_output_folder

ALICE, BOB, CAROL, FAMILY, WORK = 61001, 61002, 61003, 62001, 62002
USERS = [
    (uid, *groups)
    for uid in (ALICE, BOB, CAROL)
    for groups in ([], [FAMILY], [WORK], [FAMILY, WORK])
]


def can_read(user, path):
    with acting_as(*user):
        return os.access(path, os.R_OK, effective_ids=True)


def modes(out):
    return tuple(mode_of(out / path) for path in ("v", "v/trips", "v/trips/a"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((0o755, 0o755, 0o644), (0o755, 0o755, 0o644)),
        ((0o777, 0o777, 0o777), (0o755, 0o755, 0o644)),
        ((0o755, 0o755, 0o600), (0o755, 0o755, 0o600)),
        ((0o755, 0o755, 0o640), (0o755, 0o755, 0o640)),
        ((0o755, 0o755, 0o604), (0o755, 0o755, 0o604)),
        ((0o755, 0o700, 0o644), (0o755, 0o700, 0o600)),
        ((0o755, 0o711, 0o644), (0o755, 0o711, 0o644)),
        ((0o750, 0o755, 0o644), (0o750, 0o750, 0o640)),
        ((0o700, 0o755, 0o644), (0o700, 0o700, 0o600)),
    ],
)
async def test_modes_carry_over_and_follow_a_chmod(sources, outputs, photos, out, given, expected):
    paths = photos, photos / "trips", put(photos / "trips/a")

    def chmod(modes):
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode)

    chmod(given)
    version = await copy(sources, outputs, "trips/a")
    assert modes(out) == expected
    before = (out / "v/trips/a").stat()
    for source_modes, wanted in ((0o755, 0o755, 0o644),) * 2, (given, expected):
        chmod(source_modes)
        version = await outputs.amend(version, WEBP, await options_for(sources, "trips/a"))
        assert modes(out) == wanted
        assert version == await outputs.stat(version.address)
    after = (out / "v/trips/a").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


async def test_a_replaced_thumbnail_is_not_amended(outputs, out):
    old = await outputs.write(OUT + "a", b"old", WEBP, WriteOptions(mode=0o600))
    put(out / "a", data=b"someone's own")
    with refused(Code.NOT_FOUND):
        await outputs.amend(old, WEBP, PLAIN)
    assert mode_of(out / "a") == 0o600


@pytest.mark.parametrize(
    ("umask", "expected"), [(0o027, (0o750, 0o750, 0o640)), (0o002, (0o775, 0o775, 0o664))]
)
@pytest.mark.parametrize("from_source", [False, True])
async def test_the_umask_applies(sources, photos, out, umask, expected, from_source):
    put(photos / "trips/a")
    os.umask(umask)
    async with open_output_folder(out, OUT) as outputs:
        options = await options_for(sources, "trips/a") if from_source else PLAIN
        await outputs.write(OUT + "v/trips/a", b"x", WEBP, options)
    assert modes(out) == expected


@pytest.mark.parametrize(("mode", "folder"), [(0o644, 0o755), (0o660, 0o770), (0o400, 0o700)])
async def test_a_mode_overrides_exactly(sources, outputs, photos, out, mode, folder):
    put(photos / "trips/a", 0o600).parent.chmod(0o700)
    await copy(sources, outputs, "trips/a")
    options = WriteOptions((await options_for(sources, "trips/a")).access, mode)
    version = await outputs.write(OUT + "v/trips/a", b"x", WEBP, options)
    assert modes(out) == (folder, folder, mode)
    await outputs.amend(version, WEBP, PLAIN)
    assert [bits & 0o755 for bits in modes(out)] == [0o755, 0o755, 0o644]


async def test_a_folder_keeps_its_owners_bits(sources, outputs, photos, out):
    put(photos / "trips/a")
    version = await copy(sources, outputs, "trips/a")
    (out / "v/trips").chmod(0o2555)
    (photos / "trips").chmod(0o700)
    await outputs.amend(version, WEBP, await options_for(sources, "trips/a"))
    assert mode_of(out / "v/trips") == 0o2500


async def test_a_private_thumbnail_is_created_private(sources, outputs, photos, monkeypatch):
    """Whoever opened it in its first instant could read all that is written later."""
    put(photos / "a", 0o640)
    created, real_open = [], os.open

    def spy(path, flags, *rest, **named):
        fd = real_open(path, flags, *rest, **named)
        if flags & os.O_CREAT:
            created.append(os.fstat(fd).st_mode & 0o777)
        return fd

    monkeypatch.setattr(os, "open", spy)
    await copy(sources, outputs, "a")
    assert created == [0o600]


async def test_both_paths_of_a_link_count(sources, outputs, photos, out):
    put(photos / "there/a")
    (photos / "trips").mkdir()
    (photos / "trips/a").symlink_to("../there/a")
    keys = {(await sources.stat(SOURCE + "trips/a")).origin.key}
    for private, folder_mode in ("there", 0o755), ("trips", 0o700):
        (photos / private).chmod(0o700)
        await copy(sources, outputs, "trips/a")
        assert modes(out) == (0o755, folder_mode, 0o600)
        keys.add((await listed(sources, SOURCE))[SOURCE + "trips/a"].origin.key)
        assert (await sources.stat(SOURCE + "trips/a")).origin.key in keys
        (photos / private).chmod(0o755)
    assert len(keys) == 3


async def test_the_key_follows_rights_and_directories_but_not_names(sources, photos, base):
    require_root()
    require_programs("setfacl")
    file, keys = put(photos / "x/y/a"), []

    async def key(storage=sources, path="x/y/a"):
        found = (await storage.stat(SOURCE + path)).origin.key
        for prefix in SOURCE, SOURCE + path[:2], SOURCE + path[:4]:
            assert (await listed(storage, prefix))[SOURCE + path].origin.key == found
        return found

    for path in file, *file.parents[:3]:
        for change in ("chmod", "o-r"), ("chown", str(ALICE)), ("chgrp", str(FAMILY)):
            keys.append(await key())
            run(*change, path)
    keys.append(await key())
    run("setfacl", "-m", f"u:{BOB}:-", file.parent)
    keys.append(await key())
    (photos / "x").rename(base / "old")
    run("cp", "-a", base / "old", photos / "x")
    keys.append(await key())
    assert len(set(keys)) == len(keys)
    file.rename(photos / "x/y/b")
    (photos / "x").rename(photos / "z")
    async with open_folder(photos.rename(base / "moved"), SOURCE) as moved:
        assert await key(moved, "z/y/b") == keys[-1]


async def test_root_gives_a_thumbnail_to_the_sources_owner_and_group(sources, outputs, photos, out):
    require_root()
    os.chown(put(photos / "alice/a").parent, ALICE, ALICE)
    (photos / "alice").chmod(0o700)
    os.chown(put(photos / "shared", 0o640), BOB, FAMILY)
    for path in "alice/a", "shared":
        await copy(sources, outputs, path)
        readers = [user for user in USERS if can_read(user, photos / path)]
        assert readers
        assert readers == [user for user in USERS if can_read(user, out / "v" / path)]


@pytest.mark.parametrize(("groups", "expected"), [([FAMILY], (FAMILY, 0o640)), ([], (BOB, 0o600))])
async def test_a_user_can_name_only_their_own_groups(
    sources, outputs, photos, out, groups, expected
):
    require_root()
    os.chown(put(photos / "a", 0o640), BOB, FAMILY)
    run("chown", "-R", str(BOB), out)
    with acting_as(BOB, *groups):
        await copy(sources, outputs, "a")
    assert ((out / "v/a").stat().st_gid, mode_of(out / "v/a")) == expected


async def test_a_refused_delete_is_an_error(outputs, out):
    require_root()
    written = await outputs.write(OUT + "v/a", b"x", WEBP)
    with acting_as(BOB), refused(Code.PERMISSION_DENIED, "v/a"):
        await outputs.delete(written.address)


@pytest.mark.slow
@pytest.mark.parametrize("runner", [(0,), (61009, FAMILY)])
async def test_no_mix_of_rights_lets_a_stranger_in(sources, outputs, photos, out, runner):
    require_root()
    require_programs("setfacl")
    run("chown", "-R", str(runner[0]), out)
    run("setfacl", "-R", "-m", f"d:u:{CAROL}:rwx,d:g:{WORK}:rwx", out)
    chance, version, shared = random.Random(1), None, 0
    paths = {"v": photos, "v/trips": photos / "trips", "v/trips/a": put(photos / "trips/a")}
    for _ in range(250):
        run("setfacl", "-Rb", photos)
        for path in paths.values():
            bits = chance.choice([0o755, 0o755, 0o755, 0o750, 0o750, 0o700, 0o711, 0o705, 0o754])
            os.chown(path, chance.choice([runner[0], ALICE, BOB]), chance.choice([FAMILY, WORK]))
            path.chmod(bits)
            if chance.random() < 0.25:
                who = chance.choice([f"u:{CAROL}", f"g:{WORK}", f"g:{FAMILY}", "g:"])
                run("setfacl", "-m", f"{who}:{chance.choice(['-', 'rx'])}", path)
        if not can_read(runner, photos / "trips/a"):
            continue
        with acting_as(*runner):
            if version and chance.random() < 0.5:
                version = await outputs.amend(version, WEBP, await options_for(sources, "trips/a"))
            else:
                version = await copy(sources, outputs, "trips/a")
        for name, source in paths.items():
            for user in USERS:
                if can_read(user, out / name):
                    assert can_read(user, source), (user, run("getfacl", "-Rp", photos, out))
                    shared += 1
    assert shared > 1000


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exfat", "rclone"])
async def test_a_disk_without_permissions_takes_no_private_picture(
    sources, photos, out, mount, kind
):
    mount(kind, out)
    put(photos / "public")
    put(photos / "private", 0o600)
    put(photos / "unlisted/secret/a").parent.parent.chmod(0o711)
    async with open_output_folder(out, OUT) as outputs:
        await copy(sources, outputs, "public")
        for path in "private", "unlisted/secret/a":
            with refused(Code.FAILED_PRECONDITION, "--mode"):
                await copy(sources, outputs, path)
        assert {path.name for path in out.rglob("*")} == {".thumbtrio-tmp", "v", "public"}
        await outputs.write(OUT + "v/private", b"x", WEBP, WriteOptions(mode=0o644))
    assert (out / "v/private").exists()


@pytest.mark.slow
@pytest.mark.parametrize("masks", ["umask=077", "dmask=077,fmask=022"])
async def test_a_disk_that_is_private_as_a_whole_does(photos, mount, masks):
    mount("exfat", photos, "-o", masks)
    put(photos / "a")
    async with (
        open_folder(photos, SOURCE) as sources,
        open_output_folder(photos / ".thumbs", OUT) as outputs,
    ):
        assert await outputs.read(await copy(sources, outputs, "a"), 100) == b"small"


@pytest.mark.slow
async def test_sshfs_keeps_a_picture_private(sources, photos, out, mount):
    mount("sshfs", out)
    put(photos / "trips/a").parent.chmod(0o750)
    async with open_output_folder(out, OUT) as outputs:
        version = await copy(sources, outputs, "trips/a")
        assert modes(out) == (0o755, 0o750, 0o640)
        (photos / "trips").chmod(0o700)
        version = await outputs.amend(version, WEBP, await options_for(sources, "trips/a"))
        assert modes(out) == (0o755, 0o700, 0o600)
        assert version == await outputs.stat(version.address)
