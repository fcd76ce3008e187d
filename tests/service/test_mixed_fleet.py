"""Each of our roles beside a stand-in for the reference's other, over entries that it wrote."""

import json
import uuid

import pytest
from google.protobuf.json_format import MessageToDict

from tests.peers import wire
from tests.peers.base import GrpcPeer
from tests.service.running import ROOT, thumbnail_of
from tests.service.test_api import GENERATED, IMAGE, WIRE_IMAGE, resource
from tests.support import eventually, picture

SOURCE, THUMBNAIL = ROOT + "cat.png", thumbnail_of("cat.png")
RESOLVED = {"quality": 85, "preserve_aspect_ratio": True}


def store_entry(storage, source, thumbnail, *, as_text=False):
    """As the reference stores one. Its oldest entries are JSON text, under a UUID."""
    entry = {"association_target": source, "thumbnail": thumbnail, "target_type": "FILE"}
    entry["specification"] = GENERATED | RESOLVED
    entry["create_time"] = "2027-01-02T03:04:05.123456789+00:00"
    value = json.dumps(entry) if as_text else entry
    storage.set_metadata(SOURCE, f"thumbnail_256x256_PNG_{uuid.uuid4()}", value)
    storage.set_metadata(thumbnail["resource_address"], "thumbnail_metadata", value)


class TheirOrchestrator(GrpcPeer):
    """It publishes each job alone, and retires no entry."""

    services = (wire.THUMBNAIL,)

    def __init__(self, peers):
        super().__init__()
        self.peers = peers

    def dispatch(self, identity, **changes):
        job = {"schema_version": 1, "target_type": "FILE", "source": resource(SOURCE, identity)}
        job |= {"destination_resource_address": THUMBNAIL, "specification": IMAGE | RESOLVED}
        self.peers.notification.publish("omni.thumbnail.generate", job | changes, SOURCE)

    def AssociateThumbnail(self, request, _):
        fields = MessageToDict(request, preserving_proto_field_name=True)
        assert fields["specification"] == {"image_to_image": WIRE_IMAGE | RESOLVED}
        store_entry(self.peers.storage, fields["association_target"], fields["thumbnail"])
        return {"success": True}


@pytest.mark.slow
def test_our_worker_serves_their_orchestrator(deployment, peers):
    storage = peers.storage
    old, new = (storage.put(SOURCE, picture(colour)) for colour in ("red", "blue"))
    for as_text in True, False:
        written = resource(THUMBNAIL, storage.put(THUMBNAIL, b"theirs"))
        store_entry(storage, resource(SOURCE, old), written, as_text=as_text)

    with TheirOrchestrator(peers) as theirs:
        deployment.worker(THUMBNAIL_SERVICE_GRPC_ENDPOINT=theirs.endpoint).wait_status("/readyz")
        for identity in new, new, old:
            theirs.dispatch(identity)
            deployment.wait_idle()
        (entry,) = deployment.entries(SOURCE).values()
        assert entry["association_target"] == resource(SOURCE, new)
        assert storage.get(THUMBNAIL).startswith(b"\x89PNG")
        assert (storage.count("Write"), theirs.count("AssociateThumbnail")) == (1, 1)


def test_our_worker_is_not_led_astray_by_a_job(deployment, peers):
    storage, bystander = peers.storage, ROOT + "dog.png"
    identity = storage.put(SOURCE, picture())
    storage.put(bystander, b"precious")
    with TheirOrchestrator(peers) as theirs:
        worker = deployment.worker(THUMBNAIL_SERVICE_GRPC_ENDPOINT=theirs.endpoint)
        worker.wait_status("/readyz")
        for destination in bystander, ROOT + "../cat.png", ROOT + "..%2Fcat.png", "s3://b/cat.png":
            theirs.dispatch(identity, destination_resource_address=destination)
        theirs.dispatch(None, target_type="FOLDER")
        deployment.wait_idle()
    assert worker.metric("thumbnail_worker_outcomes_total", outcome="permanent_failure") == 5
    assert (storage.addresses(), storage.get(bystander)) == ([SOURCE, bystander], b"precious")


@pytest.mark.slow
def test_our_orchestrator_serves_their_worker_and_sweeps_what_they_left(deployment, peers):
    storage, cover = peers.storage, ROOT + "cover.usd"
    deployment.serve(THUMBNAIL_SIZES="256x256").wait_status("/readyz")
    source = resource(SOURCE, storage.put(SOURCE, picture()))
    ((_, job),) = eventually(lambda: peers.notification.published("omni.thumbnail.generate"))
    assert (job["source"], job["specification"]) == (source, IMAGE | RESOLVED)

    written = resource(job["destination_resource_address"], storage.put(THUMBNAIL, b"theirs"))
    request = {"association_target": source, "thumbnail": written}
    request["specification"] = {"image_to_image": WIRE_IMAGE | RESOLVED}
    token = [("authorization", f"Bearer {peers.oidc.issue()}")]
    assert deployment.api.AssociateThumbnail(request, metadata=token).success
    store_entry(storage, source, written, as_text=True)
    store_entry(storage, source, resource(cover, storage.put(cover, b"only called generated")))

    storage.remove(SOURCE)
    eventually(lambda: not deployment.entries(SOURCE))
    assert storage.addresses() == [cover]
    assert (storage.metadata(THUMBNAIL), storage.metadata(cover)) == ({}, {})
