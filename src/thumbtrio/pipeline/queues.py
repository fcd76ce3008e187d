"""The two queues of a deployment. Their ids and filters follow from its resource prefixes."""

import hashlib
from collections.abc import Sequence

import attrs

from thumbtrio.core.events import GENERATE, STORAGE_CREATED, STORAGE_DELETED
from thumbtrio.core.filters import FilterGroup


@attrs.frozen
class Queues:
    """Prefixes are hashed just as they were configured, so that the ids match the reference's."""

    prefixes: Sequence[str] = attrs.field(validator=attrs.validators.min_len(1))

    @property
    def storage_id(self) -> str:
        return f"thumbnail-service-storage-{self._digest}"

    @property
    def worker_id(self) -> str:
        return f"thumbnail-service-worker-{self._digest}"

    @property
    def ids(self) -> tuple[str, str]:
        return self.storage_id, self.worker_id

    @property
    def storage_filters(self) -> list[FilterGroup]:
        return [self._group(STORAGE_CREATED), self._group(STORAGE_DELETED)]

    @property
    def worker_filters(self) -> list[FilterGroup]:
        return [self._group(GENERATE)]

    @property
    def _digest(self) -> str:
        return hashlib.sha256(",".join(sorted(set(self.prefixes))).encode()).hexdigest()

    def _group(self, event_type: str) -> FilterGroup:
        return FilterGroup.below(event_type, *dict.fromkeys(self.prefixes))
