"""The Storage protocol. Its adapters are the submodules; every failure is a ServiceError."""

import enum
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Protocol

import attrs

from thumbtrio.core.access import Access
from thumbtrio.core.addresses import Resource
from thumbtrio.core.errors import Code, ServiceError


@attrs.frozen
class Page:
    """Part of a listing. Nothing is known about what lies at or below an `unreadable` address."""

    objects: Sequence[Resource]
    unreadable: Mapping[str, str] = attrs.field(factory=dict)  # address: reason


@attrs.frozen
class WriteOptions:
    """A storage heeds those that it can. `mode` overrides `access`, which is the source's."""

    access: Access | None = None
    mode: int | None = None
    cache_control: str | None = None


PLAIN = WriteOptions()


class Presence(enum.Enum):
    PRESENT = enum.auto()
    DELETED = enum.auto()  # The marker or the folder has gone, and the disk is still there.
    UNMOUNTED = enum.auto()


class Unmounted(ServiceError):
    """The folder at `address` is not the one that was scanned: its disk seems to have gone."""

    def __init__(self, address: str, message: str) -> None:
        super().__init__(Code.FAILED_PRECONDITION, message)
        self.address = address


class Storage(Protocol):
    """An adapter inherits the methods that have a body, unless it has more to do."""

    async def stat(self, address: str) -> Resource | None:
        """The current version, under the address as given. None only if it is surely absent."""

    async def read(self, version: Resource, max_bytes: int) -> bytes:
        """That version's bytes: NOT_FOUND if it is gone or replaced, OUT_OF_RANGE if too long."""

    async def read_range(self, version: Resource, start: int, length: int) -> bytes:
        """Some bytes that lie within that version: NOT_FOUND if it is gone or replaced.

        UNIMPLEMENTED has the source read whole instead, if the byte limit allows.
        """
        raise no_ranges()

    async def write(
        self, address: str, data: bytes, content_type: str, options: WriteOptions = PLAIN
    ) -> Resource:
        """Replace the object atomically, and return the version written."""

    async def amend(self, version: Resource, content_type: str, options: WriteOptions) -> Resource:
        """Give an object these options and keep its bytes. Returns the version that it then has."""
        return version

    async def confirm_absent(self, address: str, folders: str) -> None:
        """Raises Unmounted unless a file that `stat` cannot find was really deleted.

        `folders` is from the file's `Origin` when it was last seen, or blank if that is unknown.
        """
        return

    async def prepare(self) -> None:
        """Call once before writing."""
        return

    async def presence(self) -> Presence:
        """Whether the place that is written to is still there."""
        return Presence.PRESENT

    async def ignores_case(self) -> bool:
        return False

    async def delete(self, address: str) -> None:
        """Deleting what is absent succeeds."""

    def list(
        self, prefix: str, enters: Callable[[str], bool] | None = None
    ) -> AsyncGenerator[Page, None]:
        """Every object below a prefix that ends in `/`, in any order, or else an error.

        `enters` is a hint: a folder whose address it refuses need not be listed.
        Use the generator with `contextlib.aclosing`.
        """


def no_ranges() -> ServiceError:
    return ServiceError(Code.UNIMPLEMENTED, "storage does not give part of a file")


def range_header(start: int, length: int) -> dict[str, str]:
    return {"Range": f"bytes={start}-{start + length - 1}"}


def too_large(max_bytes: int) -> ServiceError:
    message = f"the file is over the limit of {max_bytes:,} bytes (--max-source-bytes)"
    return ServiceError(Code.OUT_OF_RANGE, message)
