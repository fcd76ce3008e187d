"""Where tokens come from. No error here quotes a token, a secret or a reply."""

import json
import math
from datetime import UTC, datetime
from typing import Any, Protocol

import attrs
import httpx
import trio

from thumbtrio.auth.identity.settings import IdentitySettings
from thumbtrio.core.errors import Code, ServiceError
from thumbtrio.core.events import text_field, utc_now
from thumbtrio.runtime.http import describe

_DEFAULT_LIFETIME = 3600


@attrs.frozen
class Grant:
    token: str = attrs.field(repr=False)
    seconds_left: float


class TokenSource(Protocol):
    poll_interval: float
    """How often to fetch even though the token is not about to expire."""

    failure_revokes: bool
    """Whether a failed fetch means that the last token must no longer be used."""

    async def fetch(self) -> Grant:
        """Raises `no_token`."""


def no_token(reason: str) -> ServiceError:
    return ServiceError(Code.UNAUTHENTICATED, f"the service has no token: {reason}")


@attrs.define
class TokenFile:
    path: str
    poll_interval: float
    failure_revokes: bool = True

    async def fetch(self) -> Grant:
        try:
            content = _json_object(await trio.Path(self.path).read_bytes())
            expiry = datetime.fromisoformat(text_field(content, "expires_on").upper())
        except OSError as error:
            raise no_token(f"cannot read {self.path}: {error.strerror}") from None
        except ValueError:
            raise no_token(f"{self.path} is not JSON with an RFC 3339 expires_on") from None
        left = expiry.replace(tzinfo=expiry.tzinfo or UTC) - utc_now()
        return _grant(content, left.total_seconds(), self.path)


@attrs.define
class ClientCredentials:
    _settings: IdentitySettings
    _http: httpx.AsyncClient
    _token_endpoint: str = ""
    poll_interval: float = math.inf
    failure_revokes: bool = False

    async def fetch(self) -> Grant:
        settings = self._settings
        if not self._token_endpoint:
            url = str(settings.openid_configuration)
            document = await self._ask("discovery document", "GET", url, follow_redirects=True)
            self._token_endpoint = text_field(document, "token_endpoint")
            if not self._token_endpoint:
                raise no_token("the provider's discovery document names no token_endpoint")
        form = {
            "grant_type": "client_credentials",
            "client_id": settings.client_id,
            "client_secret": settings.client_secret or settings.client_secret_from_file,
            "scope": settings.scope or "",
            **settings.extra_parameters,
        }
        asked = trio.current_time()
        reply = await self._ask(
            "token endpoint",
            "POST",
            self._token_endpoint,
            data=form,
            headers=settings.extra_headers,
        )
        lifetime = str(reply.get("expires_in"))  # Some providers send a string.
        seconds = int(lifetime) if lifetime.isdecimal() else _DEFAULT_LIFETIME
        return _grant(reply, seconds - (trio.current_time() - asked), "the provider's reply")

    async def _ask(self, what: str, method: str, url: str, **options: Any) -> dict[str, Any]:
        try:
            response = await self._http.request(method, url, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise no_token(f"cannot reach the provider's {what}: {describe(error)}") from None
        reply = _json_object(response.content)
        if not response.is_success:
            cause = text_field(reply, "error")  # one of OAuth's few codes
            cause = f" ({cause})" if cause.isidentifier() else ""
            raise no_token(f"the provider's {what} answered {response.status_code}{cause}")
        return reply


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        content = json.loads(data)
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def _grant(content: object, seconds_left: float, origin: str) -> Grant:
    if not (token := text_field(content, "access_token")):
        raise no_token(f"{origin} has no access_token")
    if seconds_left <= 0:
        raise no_token(f"the one in {origin} has expired")
    return Grant(token, seconds_left)
