"""Who has the token: as a bearer, or as the cookie that a link sets."""

import hashlib
import hmac
import secrets
from collections.abc import Mapping

from starlette.requests import cookie_parser

from thumbtrio.auth.tokens import bearer_token


class Access:
    """A token that was given is never printed: its link holds a key that dies with the process."""

    def __init__(self, token: str | None) -> None:
        self.link_key = secrets.token_urlsafe(24)
        self._token = token or self.link_key
        self._cookie = hashlib.sha256(f"cookie {self._token}".encode()).hexdigest()
        self._single_use: set[str] = set()

    def single_use_key(self) -> str:
        """For a browser's command line, which other users can read."""
        self._single_use.add(key := secrets.token_urlsafe(24))
        return key

    def set_cookie(self, key: str, port: int) -> str | None:
        """The Set-Cookie header, if the key of a link is good."""
        used = {once for once in self._single_use if _same(key, once)}
        self._single_use -= used
        if not (used or _same(key, self.link_key) or _same(key, self._token)):
            return None
        return f"{_cookie_name(port)}={self._cookie}; Path=/; HttpOnly; SameSite=Strict"

    def has_token(self, headers: Mapping[str, str], port: int) -> bool:
        if bearer := bearer_token(headers.get("authorization")):
            return _same(bearer, self._token)
        if "cookie" not in headers or _is_from_another_origin(headers):
            return False
        return _same(cookie_parser(headers["cookie"]).get(_cookie_name(port), ""), self._cookie)


def _cookie_name(port: int) -> str:
    """Servers on one host share their cookies, whatever their ports."""
    return f"thumbtrio-{port}"


def _is_from_another_origin(headers: Mapping[str, str]) -> bool:
    """SameSite is not enough: a page on another port of this host is of the same site."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _same(given: str, expected: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, expected)
