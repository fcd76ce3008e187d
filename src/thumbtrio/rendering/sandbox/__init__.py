"""What a render process gives up before it reads a source, in case one takes over its decoder.

landlock    which files it may open
seccomp     which system calls it may make
"""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import thumbtrio
from thumbtrio.rendering.fonts import FONT_FOLDERS
from thumbtrio.rendering.sandbox import landlock, seccomp
from thumbtrio.rendering.sandbox.libc import call

_NO_NEW_PRIVILEGES = 38
_SYSTEM_LIBRARIES = "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"
_PACKAGE_STORES = "/nix/store", "/gnu/store"
# The loader's index, and where libraries look up the processor's features.
_SYSTEM_FACTS = "/etc/ld.so.cache", "/proc/cpuinfo", "/sys/devices/system/cpu"


def confine() -> None:
    """For good. Call it before any thread starts. What the kernel does not offer is left out."""
    # A core dump would hold private pictures.
    for limit in resource.RLIMIT_CORE, resource.RLIMIT_FSIZE:
        resource.setrlimit(limit, (0, 0))
    sys.dont_write_bytecode = True
    if sys.platform == "linux":
        call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        landlock.allow_only_reading([*_code(), *FONT_FOLDERS])
        seccomp.allow_only_computing()


def _code() -> Iterator[str | Path]:
    """Where Python and the loader find the decoders, which are imported on first use."""
    yield from (*_SYSTEM_LIBRARIES, *_PACKAGE_STORES, *_SYSTEM_FACTS, *thumbtrio.__path__)
    yield from (Path(prefix, sys.platlibdir) for prefix in (sys.base_prefix, sys.base_exec_prefix))
    yield from filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    if sys.pycache_prefix:
        yield sys.pycache_prefix
    # An application's own folder may be on the import path too, and hold its secrets.
    for folder in sys.path:
        with suppress(OSError):
            if any(name.endswith(".dist-info") for name in os.listdir(folder)):
                yield folder
