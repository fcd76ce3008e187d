"""The protocol through which callers get the service's own token."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import attrs

from thumbtrio.core.errors import Code, ServiceError

T = TypeVar("T")


class Credentials(Protocol):
    async def wait_ready(self) -> None:
        """Return once there is a usable token. Raises ServiceError if none comes in time."""

    async def token(self) -> str | None:
        """The bearer token, or None to send none. Raises UNAUTHENTICATED if one is missing."""

    def near_expiry(self) -> bool: ...

    async def refresh(self) -> None:
        """Fetch a new token. Raises ServiceError."""


@attrs.frozen
class FixedToken:
    """A token that nothing can renew: a caller's, an operator's, or none at all."""

    value: str | None = attrs.field(repr=False)

    async def wait_ready(self) -> None:
        pass

    async def token(self) -> str | None:
        return self.value

    def near_expiry(self) -> bool:
        return False

    async def refresh(self) -> None:
        pass


ANONYMOUS = FixedToken(None)


async def with_one_refresh(credentials: Credentials, call: Callable[[], Awaitable[T]]) -> T:
    """Make a call; if the token is rejected, refresh it and make the call once more."""
    try:
        return await call()
    except ServiceError as error:
        if error.code is not Code.UNAUTHENTICATED or isinstance(credentials, FixedToken):
            raise
    await credentials.refresh()
    return await call()
