"""SOURCE, --out and --state: where they are, and whether they are safe to use together."""

import os
import posixpath
from pathlib import Path

import attrs

from thumbtrio.core.errors import UsageError
from thumbtrio.mirror.databases import Databases
from thumbtrio.mirror.schemes import Location, find_location
from thumbtrio.mirror.state import STATE_FOLDER, default_state

DEFAULT_OUT = ".thumbs"


@attrs.frozen
class Locations:
    source: Location
    out: Location
    state: Databases

    @property
    def out_is_inside(self) -> bool:
        return self.source.contains(self.out)

    @property
    def source_names(self) -> list[str]:
        """Thumbnails inside SOURCE move and are copied with it, so its full path means nothing."""
        relative = posixpath.relpath(f"/{self.source.name}", f"/{self.out.name}")
        if self.out_is_inside:
            return [relative]
        can_move = self.source.folder and self.out.folder
        return [self.source.name, relative] if can_move else [self.source.name]

    def full_name(self, source_name: str) -> str:
        """Undoes `source_names`, for whichever source it was."""
        if not source_name.startswith("."):
            return source_name
        return posixpath.normpath(f"{self.out.name}/{source_name}").replace("s3:/", "s3://", 1)


def locate(source_text: str, out_text: str | None = None, state: str | None = None) -> Locations:
    """Raises UsageError. Blocks."""
    source = find_location("source", source_text)
    default = source.show(source.root + DEFAULT_OUT)
    out = find_location("out", out_text or default)
    if not out_text and out.name != default:
        raise UsageError(
            f"{default} is a link, and nothing in SOURCE may direct where thumbnails are written. "
            f"If they do belong in {out.name}, give that as --out"
        )
    if out.contains(source):
        raise UsageError(f"--out {out.name} must not be SOURCE, or contain it")
    return Locations(source, out, state_of(out, state))


def state_of(out: Location, given: str | None = None) -> Databases:
    if given:
        return Databases(Path(os.path.realpath(os.path.expanduser(given))), owned=False)
    former = out.folder / STATE_FOLDER if out.folder else None
    return Databases(default_state(out.folder, out.root), owned=True, former=former)
