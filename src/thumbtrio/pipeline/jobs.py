"""A job asks for one thumbnail. It travels as an `omni.thumbnail.generate` event."""

from collections.abc import Mapping
from typing import Any, Self

import attrs

from thumbtrio.core.addresses import Resource, canonical, url_form
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import GENERATE, Event, text_field
from thumbtrio.core.specification import Specification, whole_number
from thumbtrio.core.variant import Variant
from thumbtrio.records.association import read_resource, resource_message

SCHEMA_VERSION = 1
FLAGS = "force", "prune"  # A scan sets them on its storage events, and jobs carry them on.


@attrs.frozen
class Job:
    """`force` renders even what is current. `prune` removes the source's other thumbnails."""

    source: Resource
    destination: str
    variant: Variant
    force: bool = False
    prune: bool = False

    @property
    def specification(self) -> Specification:
        return self.variant.specification

    def repeats(self, other: "Job") -> bool:
        """Whatever version of the source each names, since a worker looks for itself."""
        return attrs.evolve(self, source=other.source) == other

    def to_event(self, trace_context: Mapping[str, str]) -> Event:
        message = {
            "schema_version": SCHEMA_VERSION,
            "target_type": "FILE",
            "source": resource_message(self.source),
            "destination_resource_address": self.destination,
            **self.variant.to_message(),
            **{flag: True for flag in FLAGS if getattr(self, flag)},
            **trace_context,
        }
        return Event(GENERATE, message, self.source.address)

    @classmethod
    def from_message(cls, message: Mapping[str, Any]) -> Self:
        """Raises ServiceError, which is retryable only if a newer worker could read the message."""
        try:
            version = whole_number(message, "schema_version")
            if version > SCHEMA_VERSION:
                raise ServiceError(Code.ABORTED, f"schema_version {version} needs a newer worker")
            source = read_resource(message.get("source"))
            destination = text_field(message, "destination_resource_address")
            _check(version, message.get("target_type"), source, destination)
            return cls(source, destination, Variant.from_message(message), **flags_of(message))
        except ValueError as error:
            raise ServiceError(Code.INVALID_ARGUMENT, str(error)) from None


def flags_of(message: Mapping[str, Any]) -> dict[str, bool]:
    return {flag: True for flag in FLAGS if message.get(flag) is True}


def _check(version: int, target_type: object, source: Resource, destination: str) -> None:
    if version < 1:
        raise ValueError("schema_version must be at least 1")
    if target_type != "FILE":
        raise ValueError("target_type must be FILE: nothing else has bytes to render")
    if not source.address or not source.identity:
        raise ValueError("source needs a resource_address and a resource_identity")
    try:
        url_form(destination)
    except ValueError:
        raise ValueError("destination_resource_address must be a URL") from None
    if canonical(destination) == canonical(source.address):
        raise ValueError("destination_resource_address is the source itself")
