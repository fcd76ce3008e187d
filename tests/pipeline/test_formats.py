"""What must match the reference service byte for byte."""

import hashlib

import pytest

from tests.pipeline.conftest import CAT, LAYOUT, SMALL
from thumbtrio import FilterGroup, Specification
from thumbtrio.core.addresses import Resource
from thumbtrio.pipeline.queues import Queues
from thumbtrio.records.association import Association, TargetType

SPECIFICATION = {
    "width": 256,
    "height": 256,
    "encoding_format": "PNG",
    "transform_type": "FIT",
    "crop_strategy": "SMART",
    "quality": 85,
    "preserve_aspect_ratio": True,
}
SOURCE = {"resource_address": CAT, "resource_identity": "s-7"}
COVER = Association.create(
    Resource("https://s.example/c/dir/"),
    Resource("https://s.example/c/cover.jpg", "t-2"),
    {"type": "MANUAL", "width": 64, "height": 48, "encoding_format": "JPEG"},
    TargetType.FOLDER,
)


def test_queue_ids_depend_only_on_the_set_of_prefixes():
    digest = hashlib.sha256(b"s3://a/,s3://b").hexdigest()
    queues = Queues(["s3://b", "s3://a/", "s3://b"])
    assert queues.ids == (
        f"thumbnail-service-storage-{digest}",
        f"thumbnail-service-worker-{digest}",
    )
    assert queues.storage_filters == [
        FilterGroup.below(f"omni.storage.{what}", "s3://b", "s3://a/")
        for what in ("created", "deleted")
    ]
    assert queues.worker_filters == [
        FilterGroup.below("omni.thumbnail.generate", "s3://b", "s3://a/")
    ]


def test_no_prefixes_is_not_a_catch_all():
    with pytest.raises(ValueError, match="prefixes"):
        Queues([])


def test_generate_event():
    event = LAYOUT.job(Resource(CAT, "s-7"), LAYOUT.variants[0]).to_event({})
    assert (event.event_type, event.resource_id) == ("omni.thumbnail.generate", CAT)
    assert event.message == {
        "schema_version": 1,
        "target_type": "FILE",
        "source": SOURCE,
        "destination_resource_address": SMALL,
        "specification": SPECIFICATION,
    }


def test_association_key_and_event():
    entry = Association.generated(
        Resource(CAT, "s-7"), Resource(SMALL, "t-1"), LAYOUT.variants[0].specification
    )
    assert entry.key == "thumbnail_256x256_PNG_a8758b73d3c18ea170b425d7"
    event = entry.associated_event()
    assert (event.event_type, event.resource_id) == ("omni.thumbnail.associated", CAT)
    assert event.message == {
        "thumbnail": {"resource_address": SMALL, "resource_identity": "t-1"},
        "association_target": SOURCE,
        "target_type": "FILE",
        "specification": {"type": "IMAGE_TO_IMAGE", **SPECIFICATION},
    }
    assert Association.from_stored(CAT, entry.key, entry.to_stored()) == entry


def test_manual_folder_key_and_disassociated_event():
    assert COVER.key == "thumbnail_64x48_JPEG_d4b6003b6742aaded5b70f7b"
    event = COVER.disassociated_event()
    assert (event.event_type, event.resource_id) == ("omni.thumbnail.disassociated", "t-2")
    assert event.message == {
        "thumbnail": {
            "resource_address": "https://s.example/c/cover.jpg",
            "resource_identity": "t-2",
        },
        "association_target": {"resource_address": "https://s.example/c/dir/"},
        "target_type": "FOLDER",
    }


def test_a_specification_survives_grpc_and_its_older_field_name():
    message = {**SPECIFICATION, "width": 256.0, "quality": 85.0, "unknown": 1}
    message["crop_direction"] = message.pop("crop_strategy")
    assert Specification.from_message(message) == LAYOUT.variants[0].specification
    assert Specification.from_message({**message, "encoding_format": "JPG"}).format.name == "JPEG"
