"""SOURCE, --out and --state: where they are, and whether they are safe to use together."""

import os
import posixpath
import re
from pathlib import Path

import attrs
from xxhash import xxh3_64_hexdigest

from thumbtrio.core.addresses import escape_path, unescape_path
from thumbtrio.core.errors import UsageError
from thumbtrio.storage.folder import MARKER

QUEUE_FILE, LEDGER_FILE = "queue.db", "records.db"  # In the state folder.

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_BUCKET_AND_PREFIX = re.compile(r"([A-Za-z0-9._-]+)(/.*)?", re.DOTALL)


@attrs.frozen
class Place:
    """A root as the user knows it, and the address under which the pipeline knows it."""

    name: str
    root: str

    @property
    def folder(self) -> Path | None:
        """None for a bucket."""
        return None if self.root.startswith("s3://") else Path(self.name)

    def show(self, address: str) -> str:
        return posixpath.join(self.name, "") + unescape_path(address.removeprefix(self.root))

    def contains(self, other: "Place") -> bool:
        return other.show(other.root).startswith(self.show(self.root))


@attrs.frozen
class Places:
    source: Place
    out: Place
    state: Path

    @property
    def out_is_inside(self) -> bool:
        return self.source.contains(self.out)

    @property
    def has_bucket(self) -> bool:
        return not (self.source.folder and self.out.folder)

    @property
    def source_names(self) -> list[str]:
        """Thumbnails inside SOURCE move and are copied with it, so its full path means nothing."""
        relative = posixpath.relpath(f"/{self.source.name}", f"/{self.out.name}")
        if self.out_is_inside:
            return [relative]
        return [self.source.name] if self.has_bucket else [self.source.name, relative]

    def full_name(self, source_name: str) -> str:
        """Undoes `source_names`, for whichever source it was."""
        if not source_name.startswith("."):
            return source_name
        return posixpath.normpath(f"{self.out.name}/{source_name}").replace("s3:/", "s3://", 1)


def locate(source_text: str, out_text: str | None = None, state: str | None = None) -> Places:
    """Raises UsageError."""
    source = _place("SOURCE", source_text, "folder://source/")
    out = _place("--out", out_text or source.show(source.root + ".thumbs"), "folder://out/")
    if source.folder:
        _check_source_folder(source.folder)
    if out.contains(source):
        raise UsageError(f"--out {out.name} must not be SOURCE, or contain it")
    return Places(source, out, _resolved(state or _default_state(out)))


def holds_thumbnails(name: object) -> UsageError:
    return UsageError(f"{name} holds thumbnails, which are never taken as sources")


def _place(role: str, text: str, folder_root: str) -> Place:
    """A key prefix is typed as it is, with no escapes, as for the AWS command line."""
    if not (url := _URL.match(text.strip())):
        return Place(str(_resolved(text)), folder_root)
    parts = _BUCKET_AND_PREFIX.fullmatch(text.strip(), url.end())
    if url[1].lower() != "s3" or not parts:
        raise UsageError(f"{role} must be a folder, or s3://BUCKET/PREFIX")
    bucket, prefix = parts[1], (parts[2] or "").rstrip("/")
    return Place(f"s3://{bucket}{prefix}", f"s3://{bucket}{escape_path(prefix)}/")


def _check_source_folder(path: Path) -> None:
    try:
        os.scandir(path).close()
    except OSError as error:
        raise UsageError(f"cannot read SOURCE {path}: {error.strerror}") from None
    for folder in (path, *path.parents):
        if os.path.exists(folder / MARKER):
            raise holds_thumbnails(folder)


def _default_state(out: Place) -> Path:
    if out.folder:
        return out.folder / ".thumbtrio-state"
    home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(home, "thumbtrio", xxh3_64_hexdigest(out.root.encode()))


def _resolved(path: str | Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
