"""The parts of a folder or a bucket that hold no sources."""

import fnmatch
import re
from collections.abc import Sequence

from thumbtrio.core.addresses import unescape_path
from thumbtrio.pipeline.eligibility import Refusal, kind_of
from thumbtrio.rendering.formats import KINDS

# Hidden folders; macOS's resource forks and photo libraries; the previews, trash and snapshots of
# Synology, QNAP, Windows and Android.
_SYSTEM_FILES = re.compile(
    r"/(?:\.[^/]*/|\._|\.trashed-|[^/]*\.photoslibrary/"
    r"|(?:@|%40)(?:eaDir|Recycle|Recently-Snapshot)/|%23(?:recycle|snapshot)/"
    r"|(?:\$|%24)(?i:RECYCLE\.BIN)/)"
)


class Exclusions:
    """A glob matches a name at any depth; with a `/` inside, a path from the root.

    It also matches whatever lies below a matching folder. A trailing `/` matches only folders.
    Given any `includes`, a file must match one. `excludes` win.
    """

    def __init__(
        self,
        root: str,
        excludes: Sequence[str] = (),
        includes: Sequence[str] = (),
        kinds: Sequence[str] = KINDS,
    ) -> None:
        self._root = root
        self._other_kinds = {*KINDS} - {*kinds}
        self._excludes = [_Glob(glob) for glob in excludes]
        self._includes = [_Glob(glob) for glob in includes]

    def __call__(self, address: str) -> Refusal | None:
        """The address of a folder ends in `/`."""
        if not address.startswith(self._root):
            return Refusal.EXCLUDED
        if _SYSTEM_FILES.search(address, len(self._root) - 1):
            return Refusal.SYSTEM_FILE
        if self._other_kinds and kind_of(address) in self._other_kinds and address[-1] != "/":
            return Refusal.KIND_LEFT_OUT
        if not self._excludes and not self._includes:
            return None
        path = unescape_path(address[len(self._root) :])
        if any(glob.matches(path) for glob in self._excludes):
            return Refusal.EXCLUDED
        is_left_out = self._includes and not any(glob.matches(path) for glob in self._includes)
        return Refusal.NOT_INCLUDED if is_left_out and not address.endswith("/") else None


class _Glob:
    def __init__(self, glob: str) -> None:
        self._folders_only = glob.endswith("/")
        glob = glob.rstrip("/")
        self._anchored = "/" in glob
        self._at_any_depth = glob.startswith("**/")
        glob = glob.removeprefix("**/").removeprefix("./").lstrip("/")
        self._match = re.compile(fnmatch.translate(glob)).match

    def matches(self, path: str) -> bool:
        names = path.split("/")
        if self._folders_only or not names[-1]:
            names.pop()
        if not self._anchored:
            return any(map(self._match, names))
        starts = range(len(names) if self._at_any_depth else 1)
        return any(
            self._match("/".join(names[start:end]))
            for start in starts
            for end in range(start + 1, len(names) + 1)
        )
