"""Who is calling: bearer tokens, verified by OpenID Connect or against one static token."""

import hmac
import math
import time
from typing import Protocol

import attrs

from thumbtrio.core.errors import Code, ServiceError


@attrs.frozen
class Principal:
    """`permissions` is None for one who may do anything. `expires_at` is in Unix time."""

    identity: str = ""
    permissions: frozenset[str] | None = None
    expires_at: float = math.inf

    def seconds_left(self) -> float:
        return self.expires_at - time.time()


class Verifier(Protocol):
    async def verify(self, token: str | None) -> Principal:
        """Raises UNAUTHENTICATED, or INTERNAL if the identity provider cannot be asked."""


def bearer_token(authorization: str | None) -> str | None:
    """The token in an Authorization header, if it has one."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    return (token.strip() or None) if scheme.lower() == "bearer" else None


def missing_token() -> ServiceError:
    return ServiceError(Code.UNAUTHENTICATED, "A bearer token is required")


@attrs.frozen
class StaticToken:
    """With no token to expect, it lets anyone in."""

    expected: str | None = attrs.field(repr=False)

    async def verify(self, token: str | None) -> Principal:
        if self.expected is None:
            return Principal()
        if token is None:
            raise missing_token()
        if not (token.isascii() and hmac.compare_digest(token, self.expected)):
            raise ServiceError(Code.UNAUTHENTICATED, "The token is not valid")
        return Principal("static-token")
