"""Verifies JSON Web Tokens with the keys that an OpenID Connect provider publishes."""

import logging
import math
import ssl
from collections.abc import Iterator
from typing import Any

import attrs
import httpx
import jwt
import trio

from thumbtrio.auth.tokens import Principal, missing_token
from thumbtrio.core.errors import Code, ServiceError, UsageError
from thumbtrio.runtime.http import describe, http_client

log = logging.getLogger(__name__)

# Public-key algorithms only: a published key must never serve as a shared secret.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS += ["EdDSA"]
_CLOCK_SKEW = 30
_FETCH_TIMEOUT = 10
_KEYS_LIFETIME = 600
_REFETCH_GAP = 5  # So that made-up key ids cannot make us flood the provider.


@attrs.frozen
class ClaimRules:
    audiences: tuple[str, ...]
    identity_claim: str
    permission_claims: tuple[str, ...]


class OidcVerifier:
    def __init__(self, discovery_url: str, rules: ClaimRules, tls: ssl.SSLContext) -> None:
        self._discovery_url = discovery_url
        self._rules = rules
        self._tls = tls
        self._issuer = ""
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetching = trio.Lock()
        self._asked_at = -math.inf
        self._answered = False

    async def verify(self, token: str | None) -> Principal:
        if token is None:
            raise missing_token()
        try:
            header = jwt.get_unverified_header(token)
            if (algorithm := header.get("alg")) not in _ALGORITHMS:
                raise jwt.InvalidAlgorithmError
            published = await self._key(header.get("kid"))
            claims = jwt.decode(
                token,
                jwt.Key.load(published.key, algorithm),  # Many providers publish no algorithm.
                [algorithm],
                audience=self._rules.audiences,
                issuer=self._issuer,
                leeway=_CLOCK_SKEW,
                options={"require": ["exp"]},
            )
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            # Only the error's kind: its text can quote the token.
            raise _invalid(type(error).__name__) from None
        identity = claims.get(self._rules.identity_claim)
        if not (identity and isinstance(identity, str)):
            raise _invalid(f"it has no {self._rules.identity_claim} claim")
        principal = Principal(identity, frozenset(self._permissions(claims)), float(claims["exp"]))
        if principal.seconds_left() <= 0:  # The leeway is for tokens from the near future.
            raise _invalid(jwt.ExpiredSignatureError.__name__)
        return principal

    def _permissions(self, claims: dict[str, Any]) -> Iterator[str]:
        for name in self._rules.permission_claims:
            match claims.get(name):
                case str(text):
                    yield from text.split()
                case list(items):
                    yield from (item for item in items if isinstance(item, str))

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        if self._should_ask(key_id):
            async with self._fetching:
                if self._should_ask(key_id):
                    await self._fetch_keys()
        if key_id in self._keys:
            return self._keys[key_id]
        if not self._answered:
            raise ServiceError(Code.INTERNAL, "The identity provider cannot be reached")
        raise _invalid("its signing key is unknown")

    def _should_ask(self, key_id: str | None) -> bool:
        wait = _KEYS_LIFETIME if key_id in self._keys else _REFETCH_GAP
        return trio.current_time() >= self._asked_at + wait

    async def _fetch_keys(self) -> None:
        """If the provider is down, the keys that we have stay good."""
        try:
            with trio.fail_after(_FETCH_TIMEOUT):
                async with http_client(self._tls) as client:
                    provider = await _get_json(client, self._discovery_url)
                    published = await _get_json(client, provider["jwks_uri"])
            keys = [key for key in jwt.PyJWKSet(published["keys"]) if key.public_key_use != "enc"]
            self._issuer, self._keys = provider["issuer"], {key.key_id: key for key in keys}
            if len(keys) == 1:
                self._keys[None] = keys[0]
            self._answered = True
        except Exception as error:
            log.warning("[AUTH] cannot fetch the identity provider's keys: %s", _reason(error))
            self._answered = False
        self._asked_at = trio.current_time()


async def _get_json(client: httpx.AsyncClient, url: str) -> Any:
    return (await client.get(url)).raise_for_status().json()


def _reason(error: Exception) -> str:
    names_no_url = isinstance(error, (UsageError, KeyError, jwt.PyJWTError))
    return repr(error) if names_no_url else describe(error)


def _invalid(reason: str) -> ServiceError:
    return ServiceError(Code.UNAUTHENTICATED, f"The token is not valid: {reason}")
