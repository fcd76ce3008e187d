"""Requests and replies. A file's name may hold any bytes, which Starlette's own would replace."""

import json
from typing import Self
from urllib.parse import parse_qs, unquote

import attrs
from starlette.types import Scope, Send

_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"referrer-policy", b"no-referrer")]
_DEFAULTS = {"cache-control": "no-store", "cross-origin-resource-policy": "same-origin"}


@attrs.frozen
class Request:
    method: str
    path: str
    query: dict[str, list[str]]
    headers: dict[str, str]
    port: int

    @classmethod
    def of(cls, scope: Scope) -> Self:
        path = unquote(scope["raw_path"], errors="surrogateescape")
        text = scope["query_string"].decode(errors="surrogateescape")
        query = parse_qs(text, keep_blank_values=True, errors="surrogateescape") if text else {}
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        return cls(scope["method"], path, query, headers, scope["server"][1])

    def parameter(self, name: str) -> str | None:
        return self.query[name][-1] if name in self.query else None


@attrs.frozen
class Reply:
    """With no `body`, it has no length either."""

    status: int
    headers: dict[str, str]
    body: bytes | None = None

    @classmethod
    def json(cls, document: object, status: int = 200) -> Self:
        body = json.dumps(document, separators=(",", ":")).encode()
        return cls(status, {"content-type": "application/json"}, body)

    @classmethod
    def refusal(cls, status: int, reason: str) -> Self:
        reply = cls.json({"detail": reason}, status)
        if status == 401:
            reply.headers["www-authenticate"] = "Bearer"
        elif status == 503:
            reply.headers["retry-after"] = "1"
        return reply

    async def start(self, send: Send) -> None:
        headers = [(k.encode(), v.encode()) for k, v in (_DEFAULTS | self.headers).items()]
        if self.body is not None:
            headers.append((b"content-length", b"%d" % len(self.body)))
        await send(
            {"type": "http.response.start", "status": self.status, "headers": headers + _ALWAYS}
        )

    async def send(self, send: Send) -> None:
        """Hypercorn leaves out the body of a reply to HEAD."""
        await self.start(send)
        await send({"type": "http.response.body", "body": self.body or b""})
