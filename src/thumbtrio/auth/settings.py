"""How a server verifies its callers' tokens."""

import ssl

import attrs

from thumbtrio.auth.tokens import StaticToken, Verifier
from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import comma_list, setting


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
        from thumbtrio.auth.oidc import ClaimRules, OidcVerifier  # Slow to import.

        rules = ClaimRules(self.audiences or (), self.identity_claim, self.permission_claims)
        return OidcVerifier(self.discovery_url, rules, tls or ssl.create_default_context())
