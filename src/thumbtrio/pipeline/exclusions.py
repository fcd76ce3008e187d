"""The parts of a folder or a bucket that hold no sources."""

import fnmatch
import re
from collections.abc import Sequence

from thumbtrio.core.addresses import unescape_path

# Hidden folders, macOS resource forks, and the preview and recycle folders of a Synology NAS.
_CLUTTER = re.compile(r"/(?:\.[^/]*/|\._|(?:@|%40)eaDir/|%23recycle/)")


class Exclusions:
    """A glob matches a name at any depth; with a `/` inside, a path from the root.

    Whatever lies below a matching folder is excluded too. A trailing `/` matches only folders.
    """

    def __init__(self, root: str, globs: Sequence[str] = ()) -> None:
        self._root = root
        self._globs = [_Glob(glob) for glob in globs]

    def __call__(self, address: str) -> bool:
        """The address of a folder ends in `/`."""
        if not address.startswith(self._root):
            return True
        if _CLUTTER.search(address, len(self._root) - 1):
            return True
        if not self._globs:
            return False
        path = unescape_path(address[len(self._root) :])
        return any(glob.matches(path) for glob in self._globs)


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
