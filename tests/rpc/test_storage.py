"""The Storage API adapters, against grpcio."""

import json
import logging
import random
from contextlib import aclosing

import pytest

from tests.peers import wire
from tests.peers.base import GrpcPeer
from tests.peers.storage import MIB, SIGNATURE, StoragePeer
from tests.rpc.conftest import raises
from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code
from thumbtrio.core.specification import Specification
from thumbtrio.records.association import Association, TargetType
from thumbtrio.records.metadata import BACK_REFERENCE, MetadataAssociations
from thumbtrio.records.remote import RemoteAssociations
from thumbtrio.rpc.endpoints import endpoint
from thumbtrio.storage.omniverse import StorageSettings, open_omniverse_storage
from thumbtrio.testing.conformance.associations import AssociationsConformance
from thumbtrio.testing.conformance.storage import StorageConformance

ROOT = "https://s.example/c/"
CAT, THUMB = ROOT + "cat.jpg", ROOT + ".thumbs/cat.jpg.png"
MANUAL = {"type": "MANUAL", "width": 64, "height": 48, "encoding_format": "JPEG"}


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def peer():
    with StoragePeer() as peer:
        yield peer


@pytest.fixture
def settings(peer):
    return StorageSettings(endpoint=endpoint(peer.endpoint), metadata_first_delay=0.001)


@pytest.fixture
async def storage(channels, settings):
    async with open_omniverse_storage(channels, settings) as storage:
        yield storage


@pytest.fixture
def associations(channels, settings):
    return MetadataAssociations.over(channels, settings)


class TestStorage(StorageConformance):
    @pytest.fixture(autouse=True, params=[None, "redirect", "multipart"])
    def _transfers(self, peer, request):
        peer.download, peer.upload = request.param and "redirect", request.param
        peer.list_identities = request.param is None


class TestAssociations(AssociationsConformance):
    pass


async def listed(storage, *args):
    async with aclosing(storage.list(*args)) as pages:
        return [page async for page in pages]


def entry(identity="t-1", thumbnail=THUMB):
    specification = Specification(256, 256, "png", "fit", "smart")
    return Association.generated(Resource(CAT, "s-7"), Resource(thumbnail, identity), specification)


@pytest.mark.parametrize("mode", [None, "redirect", "multipart"])
@pytest.mark.parametrize("size", [0, 2 * MIB, 7 * MIB + 1])
async def test_every_kind_of_transfer_keeps_its_secrets(storage, peer, caplog, mode, size):
    caplog.set_level(logging.DEBUG, "httpcore")
    caplog.set_level(logging.INFO)
    peer.download, peer.upload = mode and "redirect", mode
    peer.part_sizes = MIB, MIB
    data = random.Random(size).randbytes(size)
    written = await storage.write(CAT, data, "image/jpeg")
    assert (peer.get(CAT), written) == (data, await storage.stat(CAT))
    assert await storage.read(written, size) == data
    assert bool(peer.web_requests) == bool(mode or size > 2 * MIB)
    assert not any("token" in str(headers) for headers in peer.web_requests)
    assert SIGNATURE not in caplog.text
    assert all(sent["cache-control"] == "no-cache, no-store" for _, sent in peer.calls)


@pytest.mark.parametrize(("status", "code"), [(403, Code.UNAVAILABLE), (412, Code.NOT_FOUND)])
async def test_a_failed_download_does_not_show_its_url(storage, peer, status, code):
    peer.download, peer.web_failures = "redirect", [status]
    with raises(code) as caught:
        await storage.read(Resource(CAT, peer.put(CAT, b"data")), 10)
    assert SIGNATURE not in repr(caught.value)


async def test_a_range_costs_only_its_bytes(storage, peer):
    version = Resource(CAT, peer.put(CAT, bytes(MIB) + b"tail"))
    assert (await storage.read_range(version, MIB, 4), peer.downloaded) == (b"tail", 4)
    assert not any("token" in str(headers) for headers in peer.web_requests)


@pytest.mark.parametrize(("download", "ranges"), [("body", True), (None, False)])
async def test_storage_that_has_no_ranges_says_so(storage, peer, download, ranges):
    peer.download, peer.ranges = download, ranges
    with raises(Code.UNIMPLEMENTED):
        await storage.read_range(Resource(CAT, peer.put(CAT, bytes(MIB))), 5, 4)


async def test_a_failed_multipart_upload_is_aborted(storage, peer):
    peer.upload, peer.part_sizes, peer.web_failures = "multipart", (1, 1), [None, 500]
    with raises(Code.UNAVAILABLE, "500"):
        await storage.write(CAT, b"abc", "image/png")
    assert (peer.get(CAT), peer.open_uploads()) == (None, 0)


@pytest.mark.parametrize(
    ("declared", "code"), [({}, Code.OUT_OF_RANGE), ({"data_object_size": 9}, Code.DATA_LOSS)]
)
async def test_the_bytes_received_are_checked(storage, peer, declared, code):
    chunks = [{"chunk": {"chunk": b"abcd"}}] * (2 if declared else 3)
    peer.Read = lambda *_: iter([{"metadata": declared}, *chunks])
    with raises(code):
        await storage.read(Resource(CAT, "v"), 10)


async def test_only_a_sure_absence_is_none(storage, peer):
    assert await storage.stat(ROOT) is None
    for code in Code.PERMISSION_DENIED, Code.UNAVAILABLE, Code.INVALID_ARGUMENT:
        peer.fail("Stat", code.name)
        with raises(code):
            await storage.stat(CAT)


async def test_a_listing_skips_what_it_is_told_to_and_reports_what_it_cannot_see(storage, peer):
    for name in "a", "secret/b", "skipped/c", "open/d":
        peer.put(ROOT + name, b"")
    peer.denied = {(None, ROOT + "secret/")}
    pages = await listed(storage, ROOT, lambda folder: "skipped" not in folder)
    assert {one.address for page in pages for one in page.objects} == {ROOT + "a", ROOT + "open/d"}
    assert [folder for page in pages for folder in page.unreadable] == [ROOT + "secret/"]
    with raises(Code.PERMISSION_DENIED):
        await listed(storage, ROOT + "secret/")
    peer.fail("ListStat", after=1)
    with raises(Code.UNAVAILABLE):
        await listed(storage, ROOT)


async def test_every_call_outlasts_a_rejected_token(storage, associations, peer, channels):
    version = Resource(CAT, peer.put(CAT, b"data"))
    calls = [
        lambda: storage.stat(CAT),
        lambda: storage.read(version, 10),
        lambda: storage.write(THUMB, b"small", "image/png"),
        lambda: listed(storage, ROOT),
        lambda: storage.delete(THUMB),
        lambda: associations.add(entry()),
        lambda: associations.find(CAT),
        lambda: associations.remove([entry()]),
    ]
    for number, call in enumerate(calls, 1):
        peer.accepts = f"token-{number}".__eq__
        await call()
        assert channels.credentials.refreshes == number
    assert peer.metadata(CAT) == {}


async def test_a_caller_never_gets_the_services_token(storage, associations, peer, channels):
    version = Resource(CAT, peer.put(CAT, b"data"))
    peer.accepts = lambda token: token != "expired"
    await storage.as_caller("theirs").read(version, 10)
    await associations.as_caller("theirs").add(entry())
    assert {sent["authorization"] for _, sent in peer.calls} == {"Bearer theirs"}
    for token in "expired", "line\r\nbreak", "é":
        with raises(Code.UNAUTHENTICATED):
            await storage.as_caller(token).stat(CAT)
    assert channels.credentials.refreshes == 0


async def test_an_entry_is_stored_as_the_reference_stores_it(associations, peer):
    await associations.add(added := entry())
    assert peer.metadata(CAT) == {
        "thumbnail_256x256_PNG_a8758b73d3c18ea170b425d7": added.to_stored()
    }
    assert peer.metadata(THUMB) == {"thumbnail_metadata": added.to_stored()}
    assert await associations.find(THUMB) == []


async def test_a_failed_add_leaves_nothing(associations, peer):
    peer.denied = {(None, THUMB)}
    with raises(Code.PERMISSION_DENIED):
        await associations.add(entry())
    assert peer.metadata(CAT) == {}


async def test_transient_failures_get_three_attempts(associations, peer):
    peer.fail("GetMetadata", times=5)
    with raises(Code.UNAVAILABLE):
        await associations.find(CAT)
    assert await associations.find(CAT) == []
    assert peer.count("GetMetadata") == 6


async def test_old_foreign_and_broken_keys(associations, peer):
    peer.set_metadata(CAT, "thumbnail_1x1_PNG_old", json.dumps(entry().to_stored()))
    peer.set_metadata(CAT, "thumbnail_2x2_PNG_broken", "{")
    for foreign in "acl", "thumbnail_policy", "thumbnail_1x1":
        peer.set_metadata(CAT, foreign, entry().to_stored())
    old, broken = await associations.find(CAT)
    assert (old.thumbnail, old.generated_with()) == (entry().thumbnail, entry().generated_with())
    assert broken.malformed
    assert await associations.remove([old, broken]) == [None, None]
    assert len(peer.metadata(CAT)) == 3


async def test_a_folder_may_have_over_a_hundred_entries(associations, peer):
    for number in range(101):
        cover = Resource(f"{ROOT}{number}.jpg", str(number))
        await associations.add(Association.create(Resource(ROOT), cover, MANUAL, TargetType.FOLDER))
    peer.fail("QueryMetadata", "UNIMPLEMENTED")
    with raises(Code.INVALID_ARGUMENT, "100 keys"):
        await associations.find(ROOT)
    assert await associations.remove(await associations.find(ROOT)) == [None] * 101
    assert peer.metadata(ROOT) == peer.metadata(ROOT + "7.jpg") == {}


async def test_a_back_reference_goes_only_with_its_own_entry(associations, peer):
    await associations.add(stale := entry("t-1"))
    await associations.add(live := entry("t-2"))
    assert await associations.remove([stale]) == [None]
    assert (await associations.back_reference(THUMB)).to_stored() == live.to_stored()
    assert await associations.remove([live, live]) == [None, None]
    assert peer.metadata(THUMB) == peer.metadata(CAT) == {}


async def test_a_caller_removes_only_the_entry(associations, peer):
    await associations.add(entry())
    peer.denied = {("theirs", THUMB), ("stranger", ROOT)}
    [refused] = await associations.as_caller("stranger").remove([entry()])
    assert refused.code is Code.PERMISSION_DENIED
    assert await associations.as_caller("theirs").remove([entry()]) == [None]
    assert (peer.metadata(CAT), list(peer.metadata(THUMB))) == ({}, [BACK_REFERENCE])


@pytest.mark.parametrize("key", [BACK_REFERENCE, entry().key])
@pytest.mark.parametrize(
    ("answer", "retryable"),
    [
        (("NOT_FOUND", ""), None),
        (("PERMISSION_DENIED", "no"), True),
        (None, True),
        (("INVALID_ARGUMENT", "DUPLICATE entry"), False),
    ],
)
async def test_what_a_batch_result_means(associations, peer, key, answer, retryable):
    await associations.add(entry())
    peer.batch_errors = {key: answer}
    [error] = await associations.remove([entry()])
    assert (error and error.retryable) is retryable
    assert not error or entry().key in peer.metadata(CAT)


class ThumbnailPeer(GrpcPeer):
    services = (wire.THUMBNAIL,)

    def AssociateThumbnail(self, request, _):
        self.request = request
        return self.reply


async def test_a_worker_adds_through_the_thumbnail_api(channels, associations):
    with ThumbnailPeer() as api:
        remote = RemoteAssociations(channels.to(endpoint(api.endpoint)), associations)
        api.reply = {"success": True}
        await remote.add(entry())
        generated = {"width": 256, "height": 256, "quality": 85, "preserve_aspect_ratio": True}
        generated |= {"processor_identity": "PROCESSOR_IDENTITY_IMAGE_TO_IMAGE"}
        generated |= {"encoding_format": "IMAGE_ENCODING_FORMAT_PNG"}
        generated |= {
            "transform_type": "TRANSFORM_TYPE_FIT",
            "crop_strategy": "CROP_STRATEGY_SMART",
        }
        assert api.request == type(api.request)(
            thumbnail={"resource_address": THUMB, "resource_identity": "t-1"},
            association_target={"resource_address": CAT, "resource_identity": "s-7"},
            target_type="TARGET_TYPE_FILE",
            specification={"image_to_image": generated},
        )
        for kind in None, 0, 1, 2, 99:
            api.reply = {"failure_kind": kind, "error_message": "why"}
            with raises(Code.FAILED_PRECONDITION if kind == 2 else Code.UNAVAILABLE, "why"):
                await remote.add(entry())
    await associations.add(entry())
    assert await remote.remove(await remote.find(CAT)) == [None]
