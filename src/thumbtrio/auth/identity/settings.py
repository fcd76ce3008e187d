"""Which identity the service has. Its parsers never quote a value, which may be a secret."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import ada_url
import attrs

from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import boolean, duration, setting


def _web_url(text: str) -> str:
    if not text.lower().startswith(("http://", "https://")) or not ada_url.check_url(text):
        raise ValueError("expected an http:// or https:// URL")
    return text


def _secret_file(path: str) -> str:
    try:
        secret = Path(path).read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise ValueError(f"cannot read {path}: {reason}") from None
    if not secret:
        raise ValueError(f"{path} is empty")
    return secret


def _pairs(text: str) -> Mapping[str, str]:
    """The reference reads a JSON object, and its manual shows `key=value,key=value`."""
    try:
        if text.startswith("{"):
            pairs = json.loads(text)
        else:
            split = (pair.split("=", 1) for pair in text.split(","))
            pairs = {key.strip(): value.strip() for key, value in split}
        if all(isinstance(value, str) for value in pairs.values()):
            return dict(pairs)
    except ValueError:
        pass
    raise ValueError("expected a JSON object of strings, or key=value,key=value")


def _headers(text: str) -> Mapping[str, str]:
    headers = {name: value.strip() for name, value in _pairs(text).items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not re.fullmatch("[ -~]*", value):
            raise ValueError("header names and values must be printable ASCII")
    return headers


@attrs.frozen(kw_only=True)
class IdentitySettings:
    client_credentials: bool = setting(
        boolean,
        "Get the service's token from an OpenID provider.",
        default="false",
        variable="ENABLE_CLIENT_CREDENTIALS",
    )
    token_file: bool = setting(
        boolean,
        "Read the service's token from a file.",
        default="false",
        variable="ENABLE_ACCESS_TOKEN_FILE",
    )
    anonymous: bool = setting(
        boolean,
        "Send no token of the service's own.",
        default="false",
        variable="ENABLE_ANONYMOUS_IDENTITY",
    )
    openid_configuration: str | None = setting(
        _web_url,
        "The URL of the provider's discovery document.",
        variable="CLIENT_CREDENTIALS_OPENID_CONFIGURATION",
    )
    client_id: str | None = setting(str, "The OAuth client's id.", variable="CLIENT_ID")
    client_secret: str | None = setting(
        str, "The OAuth client's secret.", variable="CLIENT_SECRET", secret=True
    )
    client_secret_from_file: str | None = setting(
        _secret_file,
        "A file that holds the secret, read once.",
        variable="CLIENT_SECRET_FILE",
        flag="--client-secret-file",
        secret=True,
    )
    scope: str | None = setting(str, "The scopes to ask for.", variable="CLIENT_SCOPE")
    extra_headers: Mapping[str, str] = setting(
        _headers,
        "More headers for the token request, as a JSON object.",
        default="{}",
        variable="CLIENT_CREDENTIALS_EXTRA_HEADERS",
        secret=True,
    )
    extra_parameters: Mapping[str, str] = setting(
        _pairs,
        "More form fields for the token request, as a JSON object.",
        default="{}",
        variable="CLIENT_CREDENTIALS_EXTRA_BODY_PARAMS",
        secret=True,
    )
    token_file_path: str | None = setting(
        str,
        "A JSON file with `access_token` and `expires_on`.",
        variable="ACCESS_TOKEN_FILE_PATH",
    )
    token_file_poll_interval: float = setting(
        duration(),
        "How often to read the token file again.",
        default="15s",
        variable="ACCESS_TOKEN_FILE_POLL_INTERVAL",
    )

    def __attrs_post_init__(self) -> None:
        if problems := list(self._problems()):
            raise UsageError(*problems)

    def _problems(self) -> Iterator[str]:
        if self.client_credentials + self.token_file + self.anonymous != 1:
            yield (
                "exactly one of ENABLE_CLIENT_CREDENTIALS, ENABLE_ACCESS_TOKEN_FILE and "
                "ENABLE_ANONYMOUS_IDENTITY must be true"
            )
        if self.token_file and not self.token_file_path:
            yield "ACCESS_TOKEN_FILE_PATH is required with ENABLE_ACCESS_TOKEN_FILE"
        if self.client_credentials:
            needed = {
                "CLIENT_CREDENTIALS_OPENID_CONFIGURATION": self.openid_configuration,
                "CLIENT_ID": self.client_id,
                "exactly one of CLIENT_SECRET and CLIENT_SECRET_FILE": (
                    bool(self.client_secret) != bool(self.client_secret_from_file)
                ),
            }
            for name in (name for name, given in needed.items() if not given):
                yield f"{name} is required with ENABLE_CLIENT_CREDENTIALS"
