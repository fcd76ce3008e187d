"""The gallery's files, which hold no data and so need no token."""

from pathlib import Path

from thumbtrio.mirror.http.messages import Reply
from thumbtrio.pipeline.destinations import version_of

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}
_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)


def read_gallery() -> dict[str, Reply]:
    """By the path of their URL. Blocks."""
    files = {}
    for path in _FOLDER.rglob("*"):
        if path.suffix in _TYPES:
            data, name = path.read_bytes(), path.relative_to(_FOLDER).as_posix()
            headers = {
                "content-type": _TYPES[path.suffix],
                "cache-control": "no-cache",
                "etag": f'"{version_of(data)}"',
                "content-security-policy": _POLICY,
            }
            files["/" if name == "index.html" else f"/static/{name}"] = Reply(200, headers, data)
    return files
