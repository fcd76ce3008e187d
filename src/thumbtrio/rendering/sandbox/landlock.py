"""Landlock, in Linux since 5.13: https://docs.kernel.org/userspace-api/landlock.html.

It also keeps a process out of all others' memory and `/proc` entries, such as their environment.
"""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from thumbtrio.rendering.sandbox.libc import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_READ_FILE, _READ_FOLDER = 1 << 2, 1 << 3
# Those of the first version. The later ones are for calls that `seccomp` refuses outright.
_ALL_RIGHTS = (1 << 13) - 1


def allow_only_reading(paths: Iterable[str | Path]) -> None:
    """Each path is a file, or a folder with all that is below it."""
    try:
        call("syscall", _CREATE_RULESET, None, 0, _GET_VERSION)
    except OSError:  # The kernel lacks it, or a container's own filter hides it.
        return
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", _ALL_RIGHTS), 8, 0)
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            descriptor = os.open(path, os.O_PATH)
            rights = _READ_FILE | _READ_FOLDER if os.path.isdir(path) else _READ_FILE
            rule = struct.pack("=Qi", rights, descriptor)
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(descriptor)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
