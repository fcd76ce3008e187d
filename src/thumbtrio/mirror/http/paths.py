"""From the path of a request to the source and variant that it asks for. No I/O."""

import os
import re
from collections.abc import Iterator, Sequence

import attrs

from thumbtrio.core.addresses import Resource, escape_path
from thumbtrio.core.variant import Variant
from thumbtrio.mirror.http.catalog import Catalog, Query
from thumbtrio.mirror.mirror import Mirror

_NOT_PLAIN = re.compile(r"\0|(?:^|/)\.{0,2}(?:/|\Z)").search
_SHORTENED = re.compile(r"[^/]*/(.+)~[0-9a-f]{32}\.\w+", re.DOTALL).fullmatch
_LONG_PATH = 200  # Bytes. No shortened path has fewer, and a short start would match many names.


@attrs.frozen
class Target:
    """A source, and a variant in one format; or, if `negotiated`, in each that it has."""

    address: str
    variants: Sequence[Variant]
    negotiated: bool = False


def is_plain(path: str) -> bool:
    """Whether it names a file, and stays below the folder that it is taken from."""
    return not _NOT_PLAIN(path)


def targets_of(mirror: Mirror, path: str) -> list[Target]:
    """`card/a.webp` is the thumbnail of `a`, or failing that of `a.webp`."""
    if not is_plain(path):
        return []
    destination = mirror.out.root + escape_path(path)
    targets = list(_at(mirror, mirror.layout.template.source_of(destination), destination))
    name, _, source = path.partition("/")
    if source and (variants := [v for v in mirror.layout.variants if v.name == name]):
        targets.append(Target(mirror.source.root + escape_path(source), variants, True))
    return [target for target in targets if not mirror.eligibility.address_refusal(target.address)]


def shortened_targets(mirror: Mirror, catalog: Catalog, path: str) -> list[Target]:
    """A thumbnail whose name would be too long keeps only the start of its source's."""
    match = "~" in path and is_plain(path) and _SHORTENED(path)
    if not match or len(os.fsencode(path)) < _LONG_PATH:
        return []
    folder, slash, start = match[1].rpartition("/")
    # Too long a key also loses its deepest folders.
    query = (
        Query(match[1])
        if mirror.out.scheme.is_on_disk
        else Query(folder + slash, text=start.casefold())
    )
    destination = mirror.out.root + escape_path(path)
    return [
        target
        for name in catalog.select(query).names()
        for target in _at(mirror, mirror.source.root + escape_path(name), destination)
        if not mirror.eligibility.address_refusal(target.address)
    ]


def _at(mirror: Mirror, address: str | None, destination: str) -> Iterator[Target]:
    if address and (variant := mirror.layout.wanted_at(Resource(address), destination)):
        yield Target(address, [variant])
