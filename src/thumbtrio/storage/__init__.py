"""The Storage protocol. Its adapters are the submodules; every failure is a ServiceError."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Protocol

import attrs

from thumbtrio.addresses import Resource
from thumbtrio.errors import Code, ServiceError


@attrs.frozen
class Page:
    """Part of a listing. Nothing is known about what lies at or below an `unreadable` address."""

    objects: Sequence[Resource]
    unreadable: Mapping[str, str] = attrs.field(factory=dict)  # address: reason


class Storage(Protocol):
    async def stat(self, address: str) -> Resource | None:
        """The current version, under the address as given. None only if it is surely absent."""

    async def read(self, version: Resource, max_bytes: int) -> bytes:
        """That version's bytes: NOT_FOUND if it is gone or replaced, OUT_OF_RANGE if too long."""

    async def write(self, address: str, data: bytes, content_type: str) -> Resource:
        """Replace the object atomically, and return the version written."""

    async def delete(self, address: str) -> None:
        """Deleting what is absent succeeds."""

    def list(
        self, prefix: str, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[Page, None]:
        """Every object below a prefix that ends in `/`, in any order, or else an error.

        `enters` is a hint: a folder whose address it refuses need not be listed.
        Use the generator with `contextlib.aclosing`.
        """


def too_large(max_bytes: int) -> ServiceError:
    return ServiceError(Code.OUT_OF_RANGE, f"the file is over the limit of {max_bytes:,} bytes")
