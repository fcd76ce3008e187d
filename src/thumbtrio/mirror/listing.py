"""`ls`: the description of every file, or of some. Changes nothing."""

import os
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing

import trio

from thumbtrio.core.addresses import Resource, escape_path
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.mirror.description import Description, describe, reason_of
from thumbtrio.mirror.mirror import Mirror
from thumbtrio.mirror.schemes import Location
from thumbtrio.pipeline.eligibility import Refusal, extension_of, kind_of
from thumbtrio.pipeline.index import SourceState
from thumbtrio.records.record import Record

STATE_NAMES = {
    SourceState.CURRENT: "current",
    SourceState.UNTIDY: "current",
    SourceState.PENDING: "pending",
    SourceState.REFUSED: "failed",
    SourceState.FAILED: "failed",
    SourceState.WAITING: "failed",
    SourceState.NO_PICTURE: "skipped",
    SourceState.INELIGIBLE: "skipped",
}


async def list_sources(
    mirror: Mirror, paths: Sequence[str], only: Collection[str]
) -> AsyncGenerator[list[Description], None]:
    """In pages. A path that names nothing raises NOT_FOUND, once the others have been listed."""
    missing = []
    for path in paths or [""]:
        address = await trio.to_thread.run_sync(_address_of, mirror.source, path)
        found = not path
        if not address.endswith("/") and (source := await mirror.storages.sources.stat(address)):
            found = True
            yield _chosen([await describe_file(mirror, source)], only)
        else:
            async with aclosing(
                _list_folder(mirror, address.removesuffix("/") + "/", only)
            ) as pages:
                async for page in pages:
                    found = True
                    yield _chosen(page, only)
        missing += [] if found or address == mirror.source.root else [path]
    if missing:
        raise ServiceError(Code.NOT_FOUND, f"{mirror.source.name} has no file {', '.join(missing)}")


async def _list_folder(
    mirror: Mirror, folder: str, only: Collection[str]
) -> AsyncGenerator[list[Description], None]:
    def enters(address: str) -> bool:
        """Unlike a scan, it enters what --exclude matches, to say so of each file."""
        return mirror.eligibility.excludes(address) in (None, Refusal.EXCLUDED)

    scan = await mirror.scanner.scan(folder)
    async with aclosing(scan.sources(enters)) as pages:
        async for page in pages:
            wanted = [pair for pair in page if not only or STATE_NAMES[pair[1]] in only]
            wanted.sort(key=lambda pair: pair[0].address)
            records = await mirror.ledger.load_many(
                [source.address for source, state in wanted if state is not SourceState.INELIGIBLE]
            )
            by_address = {record.source: record for record in records}
            if page:
                yield [
                    _describe(mirror, source, state, by_address.get(source.address))
                    for source, state in wanted
                ]
    async with aclosing(scan.leftovers()) as leftovers:
        async for some in leftovers:
            for record in await mirror.ledger.load_many(
                [left.source for left in some if left.failed]
            ):
                yield [without_thumbnails(mirror, record.source, "failed", reason_of(record))]
    for address, reason in scan.problems.items():
        yield [without_thumbnails(mirror, address, "failed", reason)]


async def describe_file(mirror: Mirror, source: Resource) -> Description:
    record = await mirror.ledger.load(source.address)
    return _describe(mirror, source, await mirror.scanner.state_of(source, record), record)


def refusal_reason(mirror: Mirror, address: str) -> str:
    refusal = mirror.eligibility.address_refusal(address) or Refusal.EXCLUDED
    if refusal is Refusal.UNSUPPORTED_EXTENSION:
        return f"its extension, .{extension_of(address)}, is not supported"
    if refusal is Refusal.KIND_LEFT_OUT:
        return f"--kinds leaves out its kind, {kind_of(address)}"
    return str(refusal.value)


def _describe(
    mirror: Mirror, source: Resource, state: SourceState, record: Record | None
) -> Description:
    name = STATE_NAMES[state]
    if state is SourceState.INELIGIBLE or record is None:
        return without_thumbnails(
            mirror, source.address, name, refusal_reason(mirror, source.address)
        )
    reason = reason_of(record) if name in ("failed", "skipped") else None
    if state is SourceState.PENDING or record.identity != source.identity:
        return without_thumbnails(mirror, source.address, name, reason)
    return describe(mirror.storages.locations, record, mirror.layout.variants, name, reason)


def without_thumbnails(mirror: Mirror, address: str, state: str, reason: str | None) -> Description:
    return describe(mirror.storages.locations, Record(address), (), state, reason)


def _chosen(page: list[Description], only: Collection[str]) -> list[Description]:
    return [item for item in page if item["state"] in only] if only else page


def _address_of(source: Location, path: str) -> str:
    """A path is taken from SOURCE; or, if nothing is there, as the shell would take it. Blocks."""
    top = source.show(source.root)
    if source.folder:
        typed = os.path.join(top, path)
        if not os.path.lexists(typed) and os.path.lexists(path):
            typed = os.path.abspath(path)
        folder, name = os.path.split(os.path.normpath(typed))
        path = os.path.join(os.path.realpath(folder), name)
        if not f"{path}/".startswith(top):
            raise UsageError(f"{path} is not below SOURCE")
        return source.root + escape_path(path[len(top) :])
    return source.root + escape_path(f"{path}/".removeprefix(top).removesuffix("/"))
