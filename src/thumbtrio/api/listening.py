"""Where a server listens, and with what certificate."""

import ipaddress
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

import attrs

from thumbtrio.core.errors import UsageError
from thumbtrio.core.settings import setting


class ListenAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen_address(text: str) -> ListenAddress:
    """`host:port`, or a port alone for loopback. Port 0 is any free one."""
    try:
        url = urlsplit(f"//:{text}" if text.isdigit() else f"//{text}")
        if url.port is not None and not (url.path or url.query or url.username):
            return ListenAddress((url.hostname or "127.0.0.1").encode("idna").decode(), url.port)
    except ValueError:
        pass
    raise ValueError(f"expected HOST:PORT, not {text!r}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@attrs.frozen(kw_only=True)
class TlsSettings:
    certificate: str | None = setting(
        str, "A PEM certificate chain. With it, the server speaks TLS.", variable="TLS_CERT_FILE"
    )
    key: str | None = setting(
        str, "The certificate's private key, if it is in another file.", variable="TLS_KEY_FILE"
    )

    def __attrs_post_init__(self) -> None:
        if self.key and not self.certificate:
            raise UsageError("TLS_KEY_FILE needs TLS_CERT_FILE")
        self.context()

    def context(self) -> ssl.SSLContext | None:
        """A new one each time, because each server sets its own protocols on it."""
        if not self.certificate:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise UsageError(
                f"TLS_CERT_FILE, TLS_KEY_FILE: expected a PEM certificate and its unencrypted "
                f"key in {self.certificate} and {self.key or self.certificate}: {error.strerror}"
            ) from None
        return context
