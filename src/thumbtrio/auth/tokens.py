"""Who is calling: bearer tokens, verified by OpenID Connect or against one static token."""

import hmac
import math
import ssl
import time
from typing import Protocol

import attrs

from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.core.settings import comma_list, setting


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


def _static_token(text: str) -> str:
    if len(text) < 16 or not all("!" <= char <= "~" for char in text):
        raise ValueError("expected at least 16 ASCII characters, with no spaces")
    return text


def _discovery_url(text: str) -> str:
    if not text.startswith(("https://", "http://")) or "@" in text:
        raise ValueError("expected an http:// or https:// URL, with no password")
    known = "/.well-known/" in text
    return text if known else text.rstrip("/") + "/.well-known/openid-configuration"


@attrs.frozen(kw_only=True)
class TokenSettings:
    discovery_url: str | None = setting(
        _discovery_url,
        "Verify callers' tokens against this OpenID Connect issuer, or its discovery document.",
        variable="OPENID_CONFIGURATION_URI",
    )
    audiences: tuple[str, ...] | None = setting(
        comma_list, "A token must be meant for one of these audiences.", variable="JWT_AUDIENCES"
    )
    identity_claim: str = setting(
        str, "The claim that names the caller.", default="sub", variable="PRINCIPAL_ID_CLAIM"
    )
    permission_claims: tuple[str, ...] = setting(
        comma_list,
        "The claims that list the caller's permissions.",
        default="scope,scp,permissions,roles",
        variable="PERMISSIONS_CLAIMS",
    )
    static_token: str | None = setting(
        _static_token,
        "Instead of OpenID Connect, the one token that callers must send.",
        variable="STATIC_BEARER_TOKEN",
        secret=True,
    )

    def __attrs_post_init__(self) -> None:
        if self.discovery_url and self.static_token:
            raise UsageError("set OPENID_CONFIGURATION_URI or STATIC_BEARER_TOKEN, not both")
        if bool(self.discovery_url) != bool(self.audiences):
            raise UsageError("OPENID_CONFIGURATION_URI and JWT_AUDIENCES need each other")

    @property
    def verifies(self) -> bool:
        return bool(self.discovery_url or self.static_token)

    def verifier(self, tls: ssl.SSLContext | None = None) -> Verifier:
        """`tls` is for reaching the identity provider."""
        if not self.discovery_url:
            return StaticToken(self.static_token)
        from thumbtrio.auth.oidc import OidcVerifier  # Its libraries are slow to import.

        return OidcVerifier(self, tls or ssl.create_default_context())
