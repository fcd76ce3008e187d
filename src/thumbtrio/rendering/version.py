"""What decides whether a source is refused. When it changes, refused sources are tried again."""

import functools
import os
import sys
from contextlib import suppress

import attrs
import xxhash

from thumbtrio import __version__
from thumbtrio.rendering.protocol import Limits

# The distributions that `imaging` imports, spelled as in the names of their wheels.
LIBRARIES = frozenset(
    {
        "av",
        "cykooz_resizer",
        "deflate",
        "imagecodecs",
        "numpy",
        "openexr",
        "pic_scale",
        "pillow",
        "pypdfium2",
        "rawpy",
        "resvg_py",
        "tifffile",
    }
)


def renderer_version(limits: Limits) -> str:
    """Changes with thumbtrio's version, with any limit, and with any image library's version."""
    parts = [*map(float, attrs.astuple(limits)), *_installed(tuple(sys.path))]
    return f"{__version__}+{xxhash.xxh3_64_hexdigest(repr(parts).encode())}"


@functools.cache
def _installed(import_path: tuple[str, ...]) -> list[str]:
    """Read from the names of the `.dist-info` folders: importlib.metadata would slow every run."""
    found: dict[str, str] = {}
    for folder in import_path:
        with suppress(OSError):
            for entry in sorted(map(str.lower, os.listdir(folder))):
                name = entry.partition("-")[0].replace(".", "_")
                if name in LIBRARIES and entry.endswith((".dist-info", ".egg-info")):
                    found.setdefault(name, entry)
    return sorted(found.values())
