"""A record as JSON, in format version 2, and the reading of version 1."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import attrs
import orjson

from thumbtrio.core.addresses import Resource
from thumbtrio.core.facts import Facts
from thumbtrio.core.logs import printable
from thumbtrio.core.specification import Specification
from thumbtrio.core.variant import Variant
from thumbtrio.records.association import read_resource
from thumbtrio.records.record import Entry, Failure, Record

VERSION = 2
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError)


def encode(record: Record) -> bytes:
    return orjson.dumps(
        {
            "source": record.source,
            "identity": record.identity,
            "digest": record.digest,
            "facts": record.facts and attrs.asdict(record.facts),
            "folders": record.folders,
            "thumbnails": [_encode_entry(entry) for entry in record.entries],
            "failures": [_encode_failure(failure) for failure in record.failures],
        }
    )


def decode(data: bytes, part: Hashable) -> Record:
    """A damaged record is an empty one with no source, so that saving over it repairs it."""
    try:
        stored = orjson.loads(data)
        return Record(
            stored["source"],
            stored["identity"],
            stored["digest"],
            stored["facts"] and Facts(**stored["facts"]),
            stored["folders"],
            tuple(map(_decode_entry, stored["thumbnails"])),
            tuple(map(_decode_failure, stored["failures"])),
            (part,),
        )
    except _DAMAGE:
        return Record("", parts=(part,), untidy=True)


def decode_version_1(data: bytes, part: Hashable) -> Record:
    """That version had one object for each thumbnail or failure, and no digest, facts or origin."""
    try:
        stored = orjson.loads(data)
        variant = Variant(Specification.from_message(stored["specification"]))
        source = read_resource(stored.get("association_target") or stored["source"])
        record = Record(source.address, source.identity, parts=(part,), untidy=True)
        if "thumbnail" in stored:
            entry = Entry(read_resource(stored["thumbnail"]), variant, source.identity)
            return attrs.evolve(record, entries=(entry,))
        refused_by = stored["verdict_of"]
        failure = Failure(variant, source.identity, stored["reason"], refused_by=refused_by)
        return attrs.evolve(record, failures=(failure,))
    except _DAMAGE:
        return Record("", parts=(part,), untidy=True)


def filed_under(source: str, parts: Iterable[Record]) -> list[Record]:
    """A part that is damaged, or another source's, says nothing of this one."""
    return [p if p.source == source else Record(source, parts=p.parts, untidy=True) for p in parts]


def _encode_entry(entry: Entry) -> dict[str, Any]:
    return {
        "address": entry.thumbnail.address,
        "identity": entry.thumbnail.identity,
        "bytes": entry.thumbnail.size,
        "variant": _variant_text(entry.variant),
        "source": entry.source_identity,
        "origin": entry.origin,
        "version": entry.version,
        "width": entry.width,
        "height": entry.height,
    } | ({"sample": entry.sample} if entry.sample else {})


def _decode_entry(stored: Mapping[str, Any]) -> Entry:
    return Entry(
        Resource(stored["address"], stored["identity"], stored["bytes"]),
        _variant_from(stored["variant"]),
        stored["source"],
        stored["origin"],
        stored["version"],
        stored["width"],
        stored["height"],
        sample=stored.get("sample", ""),
    )


def _encode_failure(failure: Failure) -> dict[str, Any]:
    return attrs.asdict(failure, recurse=False) | {
        "variant": _variant_text(failure.variant),
        "reason": printable(failure.reason),  # A file name in it may not be valid text.
    }


def _decode_failure(stored: Mapping[str, Any]) -> Failure:
    return Failure(**{**stored, "variant": _variant_from(stored["variant"])})


# A variant is stored as text, so that each of the few there are is parsed only once.
@functools.lru_cache(maxsize=256)
def _variant_text(variant: Variant | None) -> str:
    if variant is None:
        return ""
    look = variant.specification
    fields = look.width, look.height, look.format, look.transform, look.crop, look.quality
    own = variant.name, variant.mode, variant.cache_control
    return orjson.dumps([[*fields, look.preserve_aspect_ratio], *own]).decode()


@functools.lru_cache(maxsize=256)
def _variant_from(text: str) -> Variant | None:
    if not text:
        return None
    look, *own = orjson.loads(text)
    return Variant(Specification(*look), *own)
