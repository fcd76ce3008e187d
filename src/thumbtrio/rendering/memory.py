"""How much memory a process needs beside its conversion, and whether the machine can give it."""

import mmap
import os
import resource
import sys

from thumbtrio.rendering.protocol import Cause, RenderError

MIB = 2**20
# Page faults cost as much as a resize, so a render process keeps this much for the next picture.
WARM_BYTES = 96 * MIB
_STACK_BYTES = max(8 * MIB, resource.getrlimit(resource.RLIMIT_STACK)[0])
# What an estimate leaves out: a library's own buffers, and the stacks of a thread for each core.
SLACK_BYTES = 64 * MIB + (os.cpu_count() or 1) * _STACK_BYTES
# The last term is for the interpreter and its libraries.
OVERHEAD_BYTES = WARM_BYTES + SLACK_BYTES + 192 * MIB


def is_available(amount: int) -> bool:
    """Asks for it, and gives it back untouched, which takes microseconds."""
    try:
        mmap.mmap(-1, max(1, amount), flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError, OverflowError):
        return False
    return True


def exhausted() -> RenderError:
    return RenderError(Cause.INTERNAL, "out of memory: the machine, or a ulimit, allows too little")


def ulimit() -> int:
    """The tightest limit that we were started with, which a render process inherits."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=sys.maxsize)


def count_oom_kills() -> int:
    """How many processes Linux has killed for want of memory, in any cgroup."""
    try:
        with open("/proc/vmstat") as counters:
            return sum(int(line.split()[1]) for line in counters if line.startswith("oom_kill "))
    except OSError:
        return 0
