"""What /api/ says of the sources, and the one thing that it can ask for: a retry."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import trio_util

from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import ServiceError
from thumbtrio.core.specification import MAX_SIDE
from thumbtrio.mirror.description import Description, describe
from thumbtrio.mirror.http.catalog import Query
from thumbtrio.mirror.http.tracker import Tracker
from thumbtrio.mirror.listing import without_thumbnails
from thumbtrio.mirror.wiring import Pipeline
from thumbtrio.pipeline.reconcile import Plan
from thumbtrio.runtime.tasks import gather

log = logging.getLogger(__name__)

_AT_ONCE = 64
_MAX_GROUPS = 1000


class Sources:
    def __init__(self, pipeline: Pipeline, tracker: Tracker) -> None:
        self._mirror = pipeline.mirror
        self._feeder = pipeline.feeder
        self._tracker = tracker
        self._catalog = tracker.catalog
        self._retries: set[str] = set()
        self._has_retries = trio_util.AsyncBool(False)

    async def page(
        self, query: Query, after: str, limit: int, by_folder: bool
    ) -> tuple[dict[str, Any], str | None]:
        """Also returns the name that the next page comes after, if there is one."""
        everything = self._catalog.select(query)
        listed = everything.files() if by_folder else everything
        names = list(itertools.islice(listed.names(after), limit + 1))
        page: dict[str, Any] = {"total": listed.count()}
        if by_folder and not after:
            page["folders"] = [
                {"name": path[:-1].rpartition("/")[2], "path": path, "sources": count}
                for path, count in everything.folders()
            ]
        described = await self._describe(names[:limit])
        page["sources"] = [found for found in described if found["state"] in query.states]
        return page, names[limit - 1] if len(names) > limit else None

    async def _describe(self, names: Sequence[str]) -> list[Description]:
        tracker, mirror = self._tracker, self._mirror
        unjudged = [name for name in names if name in tracker.unjudged]
        examined = await gather(tracker.examine, unjudged, limit=_AT_ONCE)
        found = dict(zip(unjudged, examined, strict=True))
        to_load = {}
        for name in names:
            if name in found or not (entry := self._catalog.get(name)):
                continue
            if name in tracker.recent:
                found[name] = tracker.recent[name]
            elif entry[0] in ("current", "failed") and not name.endswith("/"):
                to_load[name] = entry
            else:
                found[name] = without_thumbnails(mirror, tracker.address_of(name), *entry)
        records = await mirror.ledger.load_many([tracker.address_of(name) for name in to_load])
        for (name, entry), record in zip(to_load.items(), records, strict=True):
            found[name] = describe(
                mirror.storages.locations, record, mirror.layout.variants, *entry
            )
        return [description for name in names if (description := found.get(name))]

    def problems(self) -> dict[str, Any]:
        groups = self._catalog.problems.most_common(_MAX_GROUPS)
        return {"groups": [{"state": s, "reason": r, "count": n} for (s, r), n in groups]}

    def status(self) -> dict[str, Any]:
        variants: dict[str, dict[str, Any]] = {}
        for variant in self._mirror.layout.variants:
            look = variant.specification
            sides = {"width": look.width, "height": look.height}
            box = {side: None if size == MAX_SIDE else size for side, size in sides.items()}
            shown = variants.setdefault(variant.name, {"name": variant.name, "formats": [], **box})
            shown["formats"].append(look.format.value)
        return {
            "source": self._mirror.source.name,
            "variants": list(variants.values()),
            "counts": self._catalog.counts,
            "scanning": self._tracker.is_scanning,
        }

    def retry(self, names: Sequence[str], reason: str | None) -> int:
        """Those of the names that have failed, and all that failed for the reason."""
        if reason is not None:
            query = Query(states=frozenset({"failed"}), reason=reason)
            names = [*names, *self._catalog.select(query).names()]
        failed = {
            name
            for name in names
            if (entry := self._catalog.get(name)) and entry[0] == "failed" and name[-1] != "/"
        }
        self._retries |= failed
        self._has_retries.value = bool(self._retries)
        return len(failed)

    async def feed_retries(self) -> None:
        """In the background, since the feeder waits for room in the queue."""
        while True:
            await self._has_retries.wait_value(True)
            names = [self._retries.pop() for _ in range(min(len(self._retries), _AT_ONCE))]
            self._has_retries.value = bool(self._retries)
            try:
                addresses = map(self._tracker.address_of, names)
                sources = await gather(self._stat, addresses)
                events = [Plan(force=True).event(source) for source in sources if source]
                self._tracker.changed(events)
                await self._feeder.feed(events)
            except ServiceError as error:
                log.error("[HTTP] Could not retry %d sources: %s", len(names), error)

    async def _stat(self, address: str) -> Resource | None:
        try:
            return await self._mirror.storages.sources.stat(address)
        except ServiceError as error:
            log.warning("[HTTP] Could not retry %s: %s", address, error)
            return None
