"""Which thumbnails a source should have, and which addresses are ours to write and delete."""

from collections.abc import Sequence

import attrs

from thumbtrio.core.addresses import Resource, canonical, is_below, url_form, without_query
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.specification import Specification
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.template import PathTemplate, address_md5
from thumbtrio.records.values import Association


@attrs.frozen
class Layout:
    """With `exclusive`, nobody can ask for other specifications: such thumbnails are outdated."""

    template: PathTemplate
    specifications: Sequence[Specification]
    exclusive: bool = False

    def job(self, source: Resource, specification: Specification) -> Job:
        """Raises INVALID_ARGUMENT if the source can have no destination."""
        try:
            return Job(source, self.template.render(source, specification), specification)
        except ValueError as error:
            raise ServiceError(Code.INVALID_ARGUMENT, str(error)) from None

    def gives(self, source: Resource, specification: Specification, address: str) -> bool:
        try:
            return canonical(self.template.render(source, specification)) == canonical(address)
        except ValueError:
            return False

    def wanted_at(self, source: Resource, address: str) -> Specification | None:
        """The configured specification whose thumbnail of this source belongs at the address."""
        return next((s for s in self.specifications if self.gives(source, s, address)), None)

    def owns(self, source_address: str, entry: Association) -> bool:
        """Whether the entry's blob is one that we made. Callers write entries, so trust none."""
        source, claimed = Resource(source_address, entry.target.identity), entry.generated_with()
        if claimed and self.gives(source, claimed, entry.thumbnail.address):
            return True
        return self.wanted_at(source, entry.thumbnail.address) is not None


@attrs.frozen
class WritePolicy:
    """What a worker may touch. On Omniverse it may know the prefixes, and no layout."""

    prefixes: Sequence[str]
    layout: Layout | None = None

    def check(self, job: Job) -> None:
        """Raises PERMISSION_DENIED if the job would lead the service outside."""
        if not self._contains(job.source.address):
            raise ServiceError(Code.PERMISSION_DENIED, "the source is outside every prefix")
        if not self.owns(job) and (self.layout or not self._contains(job.destination)):
            raise ServiceError(
                Code.PERMISSION_DENIED, f"{job.destination} is not a destination for this source"
            )

    def owns(self, job: Job) -> bool:
        """Whether the destination is this source's, so that what stands there may be replaced."""
        if self.layout:
            return self.layout.gives(job.source, job.specification, job.destination)
        # Whatever the template is, it puts the source's hash, or its folder and name, in there.
        destination = without_query(url_form(job.destination))
        folder, _, name = without_query(url_form(job.source.address)).rpartition("/")
        _, in_folder, rest = destination.partition(folder)
        named = bool(in_folder) and name in rest and self._contains(destination)
        return named or address_md5(job.source.address) in destination

    def wanted(self, job: Job) -> Specification | None:
        """What belongs at the job's destination now; the settings may have changed since."""
        layout = self.layout
        if layout and layout.exclusive and job.specification not in layout.specifications:
            return layout.wanted_at(job.source, job.destination)
        return job.specification

    def _contains(self, address: str) -> bool:
        return any(is_below(address, prefix) for prefix in self.prefixes)
