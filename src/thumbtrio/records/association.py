"""What ties one thumbnail to its source on Omniverse and in events, in the reference's format."""

import enum
import hashlib
import struct
from collections.abc import Mapping
from typing import Any, Self

import attrs

from thumbtrio.core.addresses import Resource, canonical
from thumbtrio.core.events import ASSOCIATED, DISASSOCIATED, Event, text_field, utc_now
from thumbtrio.core.specification import Specification

GENERATED = "IMAGE_TO_IMAGE"
MANUAL = "MANUAL"


class TargetType(enum.Enum):
    FILE = "FILE"
    FOLDER = "FOLDER"


@attrs.frozen
class Association:
    """One stored entry. Callers of the API can write these, so `specification` is as stored."""

    key: str
    target: Resource
    thumbnail: Resource
    specification: Mapping[str, Any] | None = attrs.field(hash=False)
    target_type: TargetType = TargetType.FILE
    create_time: str = ""

    @classmethod
    def create(
        cls,
        target: Resource,
        thumbnail: Resource,
        specification: Mapping[str, Any],
        target_type: TargetType = TargetType.FILE,
    ) -> Self:
        """A new entry, from a complete and valid specification message that has a `type`."""
        target = Resource(canonical(target.address), target.identity)
        thumbnail = Resource(canonical(thumbnail.address), thumbnail.identity)
        key = _key(target.address, thumbnail.identity, specification)
        return cls(key, target, thumbnail, specification, target_type, utc_now().isoformat())

    @classmethod
    def generated(cls, source: Resource, thumbnail: Resource, specification: Specification) -> Self:
        return cls.create(source, thumbnail, {"type": GENERATED, **specification.to_message()})

    @classmethod
    def from_stored(cls, target_address: str, key: str, value: object) -> Self:
        """Never fails: an entry that makes no sense is `malformed`."""
        stored = value if isinstance(value, Mapping) else {}
        specification = stored.get("specification")
        folder = text_field(stored, "target_type") == "FOLDER"
        return cls(
            key,
            Resource(target_address, read_resource(stored.get("association_target")).identity),
            read_resource(stored.get("thumbnail")),
            specification if isinstance(specification, Mapping) else None,
            TargetType.FOLDER if folder else TargetType.FILE,
            text_field(stored, "create_time"),
        )

    def to_stored(self) -> dict[str, Any]:
        return {**self._message(), "create_time": self.create_time}

    @property
    def malformed(self) -> bool:
        return not self.thumbnail.address

    @property
    def claims_generated(self) -> bool:
        return text_field(self.specification, "type") == GENERATED

    def generated_with(self) -> Specification | None:
        """The specification that the entry claims a generator used, if it is a valid one."""
        if not self.claims_generated:
            return None
        try:
            return Specification.from_message(self.specification)
        except ValueError:
            return None

    def associated_event(self) -> Event:
        return Event(ASSOCIATED, self._message(), self.target.address)

    def disassociated_event(self) -> Event:
        message = self._message()
        del message["specification"]
        if self.target_type is TargetType.FOLDER:
            del message["association_target"]["resource_identity"]
        return Event(DISASSOCIATED, message, self.thumbnail.identity)

    def _message(self) -> dict[str, Any]:
        return {
            "thumbnail": resource_message(self.thumbnail),
            "association_target": resource_message(self.target),
            "target_type": self.target_type.value,
            "specification": self.specification,
        }


def resource_message(resource: Resource) -> dict[str, str]:
    return {"resource_address": resource.address, "resource_identity": resource.identity}


def read_resource(message: object) -> Resource:
    return Resource(
        text_field(message, "resource_address"), text_field(message, "resource_identity")
    )


def _key(target_address: str, thumbnail_identity: str, specification: Mapping[str, Any]) -> str:
    """The reference's key, byte for byte, so that a mixed fleet writes one entry and not two."""
    width, height = int(specification["width"]), int(specification["height"])
    encoding, kind = specification["encoding_format"], specification["type"]
    digest = hashlib.sha256()
    for text in (target_address.encode(), thumbnail_identity.encode()):
        digest.update(struct.pack("<Q", len(text)) + text)
    digest.update(struct.pack("<II", width, height) + f"{encoding}{kind}".encode())
    if kind == GENERATED:
        digest.update(f"{specification['transform_type']}{specification['crop_strategy']}".encode())
        digest.update(
            struct.pack("<d?", specification["quality"], specification["preserve_aspect_ratio"])
        )
    return f"thumbnail_{width}x{height}_{encoding}_{digest.hexdigest()[:24]}"
