"""The service's own token: from an OpenID provider, from a file, or none."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from thumbtrio.auth.credentials import ANONYMOUS, Credentials
from thumbtrio.auth.identity.renewal import open_renewed
from thumbtrio.auth.identity.settings import IdentitySettings
from thumbtrio.auth.identity.sources import ClientCredentials, TokenFile
from thumbtrio.runtime.http import http_client

__all__ = ["IdentitySettings", "open_credentials"]


@asynccontextmanager
async def open_credentials(
    settings: IdentitySettings, tls: ssl.SSLContext
) -> AsyncIterator[Credentials]:
    """Keeps the token fresh until the block ends. Entering does not wait for one."""
    if settings.anonymous:
        yield ANONYMOUS
    elif settings.token_file:
        source = TokenFile(str(settings.token_file_path), settings.token_file_poll_interval)
        async with open_renewed(source) as credentials:
            yield credentials
    else:
        async with (
            http_client(tls) as http,
            open_renewed(ClientCredentials(settings, http)) as credentials,
        ):
            yield credentials
