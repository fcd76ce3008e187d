"""What a worker may read and write."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence

import attrs

from thumbtrio.core.addresses import Resource, is_below, url_form, without_query
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.template import address_md5


@attrs.frozen
class Unsigned:
    """Release 0.1.0 did not sign its thumbnails. It wrote in these slots, until this time."""

    slots: Collection[str] = ()
    until: float = 0


@attrs.frozen
class WritePolicy:
    """On Omniverse a worker may know the prefixes, and no layout.

    `is_output` tells whether an address lies among the thumbnails of some other deployment.
    """

    prefixes: Sequence[str]
    layout: Layout | None = None
    excludes: Callable[[str], object] = lambda address: False
    is_output: Callable[[str], Awaitable[bool]] | None = None
    unsigned: Unsigned = Unsigned()
    show: Callable[[str], str] = str

    @property
    def exclusive(self) -> bool:
        return bool(self.layout and self.layout.exclusive)

    def check(self, job: Job) -> None:
        """Raises PERMISSION_DENIED if the job would lead the service outside."""
        if not self._contains(job.source.address):
            raise ServiceError(Code.PERMISSION_DENIED, "the source is outside every prefix")
        if not self.names(job) and (self.layout or not self._contains(job.destination)):
            raise ServiceError(
                Code.PERMISSION_DENIED, f"{job.destination} is not a destination for this source"
            )

    def wanted(self, job: Job) -> Job | None:
        """The job as today's settings have it, which may have changed since it was queued."""
        if not (self.layout and self.layout.exclusive):
            return Job(job.source, job.destination, Variant(job.variant.specification))
        if self.excludes(job.source.address):
            return None
        if not self.layout.variants or job.variant in self.layout.variants:
            return job
        variant = self.layout.wanted_at(job.source, job.destination)
        return attrs.evolve(job, variant=variant, prune=False) if variant else None

    def names(self, job: Job) -> bool:
        """Whether the destination is where a template puts a thumbnail of this very source."""
        if self.layout:
            return self.layout.gives(job.source, job.variant, job.destination)
        destination = without_query(url_form(job.destination))
        if address_md5(job.source.address) in destination:
            return True
        # Else the template has the folder and the name. The name must be whole and no longer the
        # end, or `banana.jpg` and `2024/a.jpg` would pass for thumbnails of `a.jpg`.
        folder, _, name = without_query(url_form(job.source.address)).rpartition("/")
        _, in_folder, rest = destination.partition(folder + "/")
        named = in_folder and re.search(rf"(?:^|/){re.escape(name)}[./_-].", rest)
        return bool(named) and self._contains(destination)

    def predates_signatures(self, slot: str, blob: Resource) -> bool:
        return slot in self.unsigned.slots and 0 < blob.modified <= self.unsigned.until

    def _contains(self, address: str) -> bool:
        return any(is_below(address, prefix) for prefix in self.prefixes)
