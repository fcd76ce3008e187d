"""Which thumbnails a source should have, and where."""

from collections.abc import Sequence

import attrs

from thumbtrio.core.addresses import Resource, canonical
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.variant import Variant
from thumbtrio.pipeline.jobs import Job
from thumbtrio.pipeline.template import PathTemplate
from thumbtrio.records.record import Entry


@attrs.frozen
class Layout:
    """With `exclusive`, nobody else asks for thumbnails, and a source's jobs travel together.

    A worker that is not told the variants has none here, and goes by its jobs.
    """

    template: PathTemplate
    variants: Sequence[Variant]
    exclusive: bool = False

    def job(self, source: Resource, variant: Variant) -> Job:
        """Raises INVALID_ARGUMENT if the source can have no destination."""
        try:
            return Job(source, self.template.render(source, variant), variant)
        except ValueError as error:
            raise ServiceError(Code.INVALID_ARGUMENT, str(error)) from None

    def gives(self, source: Resource, variant: Variant, address: str) -> bool:
        try:
            return canonical(self.template.render(source, variant)) == canonical(address)
        except ValueError:
            return False

    def wanted_at(self, source: Resource, address: str) -> Variant | None:
        """The configured variant whose thumbnail of this source belongs at the address."""
        return next((v for v in self.variants if self.gives(source, v, address)), None)

    def owns(self, source_address: str, entry: Entry) -> bool:
        """Whether the entry's blob is one that we made. Callers write entries, so trust none."""
        source, address = Resource(source_address, entry.source_identity), entry.thumbnail.address
        if entry.variant and self.gives(source, entry.variant, address):
            return True
        return self.wanted_at(source, address) is not None
